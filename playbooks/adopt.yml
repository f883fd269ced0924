---
- name: Take over the nodes
  hosts: "{{ 'localhost:all' if ansible_limit is defined else 'localhost' }}"
  gather_facts: false
  strategy: linear
  run_once: true
  tags: [always]
  tasks:
    - name: Take over the nodes
      ansible.builtin.import_role:
        name: muster.cluster.provision
        tasks_from: with_hosts
      vars:
        _muster_command: adopt

- name: Set up the nodes, and finish
  ansible.builtin.import_playbook: shared/set_up.yml
