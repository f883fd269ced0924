---
- name: Send and mount files
  muster.cluster.node:
    role: file_mounts
    phase: start
