---
- name: Install skylet and Ray
  ansible.builtin.import_role:
    name: muster.cluster.dependencies

- name: Start Ray
  ansible.builtin.import_tasks: start.yml

- name: Wait until Ray reports the worker alive
  muster.cluster.node:
    role: ray_worker
    phase: wait
