---
# The restart itself is over by now. Ansible fails a task whose topic has no handler, so each has one here.
- name: Note the restart of skylet
  ansible.builtin.debug:
    msg: skylet was started or restarted.
  listen: muster skylet restarted

- name: Note the restart of Ray
  ansible.builtin.debug:
    msg: Ray was started or restarted.
  listen: muster ray restarted
