---
- name: Install skylet and any container
  ansible.builtin.import_role:
    name: muster.cluster.docker_init

- name: Send and mount files
  ansible.builtin.import_tasks: start.yml

- name: Wait for the files
  muster.cluster.node:
    role: file_mounts
    phase: wait
