---
scenario:
  name: file_mounts
