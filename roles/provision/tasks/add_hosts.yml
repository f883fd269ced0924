---
# As module defaults, a host's variables keep their nulls, and Ansible does not warn of arguments that are one template.
- name: Add the nodes to the inventory
  ansible.builtin.add_host:
    name: "{{ _muster_host.name }}"
  module_defaults:
    ansible.builtin.add_host: "{{ _muster_host }}"
  loop: "{{ _muster.hosts }}"
  loop_control:
    loop_var: _muster_host
    label: "{{ _muster_host.name }}"
  changed_when: false
