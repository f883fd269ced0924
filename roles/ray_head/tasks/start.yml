---
- name: Start Ray on the head
  muster.cluster.node:
    role: ray_head
    phase: start
