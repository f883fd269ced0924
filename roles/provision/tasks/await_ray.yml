---
# A host that has failed reaches its rescue only after the others have ended, so it is known by its absence.
- name: Note that the node is set up
  muster.cluster.node_play:
    do: note_success

- name: Wait until Ray has every node
  muster.cluster.node_play:
    do: await_ray
  register: _muster_ray # noqa: var-naming[no-role-prefix]
  run_once: true # noqa: run-once[task]

- name: Leave out muster_post_roles if the launch has failed
  ansible.builtin.meta: end_host
  when: not _muster_ray.is_up
