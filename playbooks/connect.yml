---
- name: Connect to the cluster
  hosts: "{{ 'localhost:all' if ansible_limit is defined else 'localhost' }}"
  gather_facts: false
  strategy: linear
  run_once: true
  tasks:
    - name: Connect to the cluster
      ansible.builtin.import_role:
        name: muster.cluster.provision
        tasks_from: with_hosts
      vars:
        _muster_command: connect
