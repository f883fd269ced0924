---
- name: Start skylet
  muster.cluster.node:
    role: skylet
    phase: start
