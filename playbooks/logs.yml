---
- name: Show a log
  hosts: "{{ 'localhost:all' if ansible_limit is defined else 'localhost' }}"
  gather_facts: false
  strategy: linear
  run_once: true
  tasks:
    - name: Show a log
      ansible.builtin.import_role:
        name: muster.cluster.provision
        tasks_from: command
      vars:
        _muster_command: logs
