---
- name: Run the command
  ansible.builtin.import_tasks: command.yml

- name: Add its nodes to the inventory
  ansible.builtin.import_tasks: add_hosts.yml
