---
scenario:
  name: dependencies
