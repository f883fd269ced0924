---
- name: Find or create the job controller
  hosts: "{{ 'localhost:all' if ansible_limit is defined else 'localhost' }}"
  gather_facts: false
  strategy: linear
  run_once: true
  tags: [always]
  tasks:
    - name: Find or create the job controller
      ansible.builtin.import_role:
        name: muster.cluster.provision
        tasks_from: with_hosts
      vars:
        _muster_command: managed_controller
        _muster_playbook: managed_launch

- name: Set up the job controller
  ansible.builtin.import_playbook: shared/set_up.yml

- name: Hand the job to the job controller
  hosts: localhost
  gather_facts: false
  strategy: linear
  tags: [run]
  tasks:
    - name: Hand the job to the job controller
      ansible.builtin.import_role:
        name: muster.cluster.provision
        tasks_from: command
      vars:
        _muster_command: managed_launch
        _muster_earlier: "{{ _muster.run | default({}) }}"
