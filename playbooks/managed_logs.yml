---
- name: Start the job controller, if asked to
  ansible.builtin.import_playbook: shared/wake_controller.yml
  vars:
    _muster_playbook: managed_logs

- name: Show a managed job's log
  hosts: localhost
  gather_facts: false
  strategy: linear
  tasks:
    - name: Show a managed job's log
      ansible.builtin.import_role:
        name: muster.cluster.provision
        tasks_from: command
      vars:
        _muster_command: managed_logs
        _muster_earlier: "{{ _muster.run | default({}) }}"
