---
- name: Verify
  hosts: head
  gather_facts: false
  tasks:
    - name: The workdir lacks what is excluded, and a file has arrived in root's folder
      ansible.builtin.raw: ls workdir && cat /srv/one.txt
      register: seen
      changed_when: false
      failed_when: seen.stdout.split() != ['kept.txt', 'sent']
