---
scenario:
  name: skylet
