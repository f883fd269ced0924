---
- name: Set up the nodes
  hosts: "{{ hostvars.localhost._muster.group | default('!all') }}"
  gather_facts: false
  become: false
  strategy: linear
  # The last play must run whatever happens here, since it reports.
  ignore_unreachable: true
  tags: [setup]
  tasks:
    - name: Set up the nodes, keeping any failure for the report
      block:
        - name: Install skylet, and probe the node
          ansible.builtin.import_role:
            name: muster.cluster.skylet
            tasks_from: start
            rolespec_validate: false
          vars:
            _muster_launch: "{{ hostvars.localhost._muster.launch }}"
          # A dry run has asked the nodes already, and comes here only for the user's own roles.
          when: hostvars.localhost._muster.launch | length > 0

        - name: Decide which roles have work to do
          muster.cluster.node_play:
            do: choose_roles
          register: _muster_roles
          run_once: true # noqa: run-once[task]

        - name: End here if every node is up to date
          ansible.builtin.meta: end_play
          when: not _muster_roles.includes

        - name: Apply the roles that have work to do
          ansible.builtin.include_role:
            name: "{{ _muster_role.role }}"
            tasks_from: "{{ _muster_role.tasks }}"
            rolespec_validate: "{{ _muster_role.tasks == 'main' }}"
          vars:
            _muster_launch: "{{ '' if _muster_role.tasks == 'main' else hostvars.localhost._muster.launch }}"
          loop: "{{ _muster_roles.includes }}"
          loop_control:
            loop_var: _muster_role
            label: "{{ _muster_role.role }}"
      rescue:
        - name: Keep the failure for the report
          muster.cluster.node_play:
            do: note_failure

- name: Check Ray, and run the job
  hosts: "{{ 'localhost' if hostvars.localhost._muster.launch | default('') else '!all' }}"
  gather_facts: false
  strategy: linear
  tasks:
    # A heading, for --list-tags. The task below always runs, and does what the tags select.
    - name: Run the job, if there is one
      ansible.builtin.meta: noop
      tags: [run]

    - name: Check Ray, and run the job
      ansible.builtin.import_role:
        name: muster.cluster.provision
        tasks_from: command
      vars:
        _muster_command: finish
        _muster_earlier: "{{ _muster.run }}"
      tags: [always]
