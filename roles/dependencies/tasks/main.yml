---
- name: Install skylet and any container and files
  ansible.builtin.import_role:
    name: muster.cluster.file_mounts

- name: Install packages and run setup
  ansible.builtin.import_tasks: start.yml

- name: Wait for packages and setup
  muster.cluster.node:
    role: dependencies
    phase: wait
