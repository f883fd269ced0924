---
scenario:
  name: ray_head
