---
- name: Find or create the nodes
  ansible.builtin.import_tasks: command.yml
  vars:
    _muster_command: provision

# The play is the user's, and its strategy may refuse add_host.
- name: Add the nodes to the inventory
  muster.cluster.add_node:
    host: "{{ _muster_host }}"
  loop: "{{ _muster.hosts }}"
  loop_control:
    loop_var: _muster_host
    label: "{{ _muster_host.name }}"
  changed_when: false
