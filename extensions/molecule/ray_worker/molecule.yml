---
scenario:
  name: ray_worker
