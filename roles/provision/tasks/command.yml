---
- name: "{{ ansible_play_name }}"
  muster.cluster.command:
    name: "{{ _muster_command }}"
  register: _muster # noqa: var-naming[no-role-prefix]

- name: Set muster_result # noqa: var-naming[no-role-prefix]
  ansible.builtin.set_fact:
    muster_result: "{{ _muster.result }}"

- name: Publish muster_results
  ansible.builtin.set_stats:
    data:
      muster_results: "{{ _muster.by_cluster }}"

- name: Fail if the goal was not reached
  ansible.builtin.fail:
    msg: "{{ _muster.error }}"
  when: _muster.error is defined
