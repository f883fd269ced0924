---
- name: Run the handlers that were notified
  ansible.builtin.meta: flush_handlers
