---
- name: Take the cluster down
  hosts: "{{ 'localhost:all' if ansible_limit is defined else 'localhost' }}"
  gather_facts: false
  strategy: linear
  run_once: true
  tasks:
    - name: Take the cluster down
      ansible.builtin.import_role:
        name: muster.cluster.provision
        tasks_from: command
      vars:
        _muster_command: down
