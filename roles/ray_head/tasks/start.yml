---
- name: Have the head start Ray once it is set up
  muster.cluster.node:
    role: ray_head
    phase: start
