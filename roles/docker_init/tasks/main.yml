---
- name: Install skylet
  ansible.builtin.import_role:
    name: muster.cluster.skylet

- name: Prepare the host and its container
  ansible.builtin.import_tasks: start.yml

- name: Wait for the container
  muster.cluster.node:
    role: docker_init
    phase: wait
