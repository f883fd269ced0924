---
- name: Run the command
  muster.cluster.playbook_command:
    name: "{{ _muster_command }}"
  register: _muster # noqa: var-naming[no-role-prefix]

- name: Set muster_result # noqa: var-naming[no-role-prefix]
  ansible.builtin.set_fact:
    muster_result: "{{ _muster.result }}"
  when: not _muster.is_left_out

# Nothing is wrong with these lines: this task only reports. The cause is the message above.
- name: Report
  muster.cluster.playbook_report:
