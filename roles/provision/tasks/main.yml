---
- name: Find or create the nodes, and add them to the inventory
  ansible.builtin.import_tasks: with_hosts.yml
  vars:
    _muster_command: provision
