---
- name: Install packages and run setup
  muster.cluster.node:
    role: dependencies
    phase: start
