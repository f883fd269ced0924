---
- name: Wait for the nodes
  muster.cluster.node:
    role: skylet
    phase: wait
