---
- name: Start installing packages, and then setup
  muster.cluster.node:
    role: dependencies
    phase: start
