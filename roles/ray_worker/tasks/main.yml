---
- name: Check the variables, and that the head has the same Ray and Python
  muster.cluster.node:
    role: ray_worker
    phase: check

- name: Install skylet, any container and files, Python and Ray
  ansible.builtin.import_role:
    name: muster.cluster.dependencies

- name: Join the head, and start Ray
  ansible.builtin.import_tasks: start.yml

- name: Wait until Ray reports the worker alive
  muster.cluster.node:
    role: ray_worker
    phase: wait

- name: Notify the handlers of a restart
  ansible.builtin.import_role:
    name: muster.cluster.skylet
    tasks_from: notify
    rolespec_validate: false
