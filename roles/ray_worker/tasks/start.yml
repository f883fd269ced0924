---
- name: Have the workers start Ray once they are set up
  muster.cluster.node:
    role: ray_worker
    phase: start
