---
- name: Start Ray on the workers
  muster.cluster.node:
    role: ray_worker
    phase: start
