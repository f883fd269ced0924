---
- name: Run skylet
  ansible.builtin.import_tasks: start.yml
