---
- name: Record the node's role
  ansible.builtin.copy:
    content: "{{ muster_host.role }}\n"
    dest: ~/role.txt
    mode: "0644"
