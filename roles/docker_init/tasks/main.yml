---
- name: Install skylet
  ansible.builtin.import_role:
    name: muster.cluster.skylet

- name: Run host_setup, and start any container
  ansible.builtin.import_tasks: start.yml

- name: Wait for host_setup and the container
  muster.cluster.node:
    role: docker_init
    phase: wait
