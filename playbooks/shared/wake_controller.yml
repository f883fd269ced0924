---
- name: Find the job controller
  hosts: "{{ 'localhost:all' if ansible_limit is defined else 'localhost' }}"
  gather_facts: false
  strategy: linear
  run_once: true
  tags: [always]
  tasks:
    - name: Find the job controller
      ansible.builtin.import_role:
        name: muster.cluster.provision
        tasks_from: with_hosts
      vars:
        _muster_command: managed_wake

- name: Set up the job controller
  ansible.builtin.import_playbook: set_up.yml
