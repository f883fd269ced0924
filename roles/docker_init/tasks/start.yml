---
- name: Prepare the host and its container
  muster.cluster.node:
    role: docker_init
    phase: start
