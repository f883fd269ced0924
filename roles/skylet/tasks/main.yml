---
- name: Install or upgrade skylet's code
  muster.cluster.node:
    role: skylet
    phase: install

- name: Configure the node, and run skylet
  ansible.builtin.import_tasks: start.yml

- name: Notify the handlers of a restart
  ansible.builtin.import_tasks: notify.yml
