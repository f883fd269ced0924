---
- name: Check the variables, and that this host can be a head
  muster.cluster.node:
    role: ray_head
    phase: check

- name: Install skylet, any container and files, Python and Ray
  ansible.builtin.import_role:
    name: muster.cluster.dependencies

- name: Make the node a head, and start Ray
  ansible.builtin.import_tasks: start.yml

- name: Wait until Ray reports the head alive
  muster.cluster.node:
    role: ray_head
    phase: wait

- name: Notify the handlers of a restart
  ansible.builtin.import_role:
    name: muster.cluster.skylet
    tasks_from: notify
    rolespec_validate: false
