---
- name: Wait until that work is done
  muster.cluster.node:
    role: skylet
    phase: wait
