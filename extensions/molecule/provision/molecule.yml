---
scenario:
  name: provision
