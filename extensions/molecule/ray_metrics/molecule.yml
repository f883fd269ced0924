---
scenario:
  name: metrics
