---
- name: Find or create the nodes
  hosts: "{{ 'localhost:all' if ansible_limit is defined else 'localhost' }}"
  gather_facts: false
  strategy: linear
  run_once: true
  tasks:
    # A heading, for --list-tags. The task below always runs, and does what the tags select.
    - name: Create, resume and resize the nodes
      ansible.builtin.meta: noop
      tags: [provision]

    - name: Find or create the nodes
      ansible.builtin.import_role:
        name: muster.cluster.provision
        tasks_from: with_hosts
      vars:
        _muster_command: launch
      tags: [always]

- name: Set up the nodes, and finish
  ansible.builtin.import_playbook: shared/set_up.yml
