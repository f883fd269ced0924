---
- name: Verify
  hosts: head
  gather_facts: false
  tasks:
    - name: Setup ran once with the packages, and Ray is installed
      ansible.builtin.raw: cat setup-runs && .muster/node/shell pip list
      register: seen
      changed_when: false
      failed_when: seen.stdout.split().count('run') != 1 or 'ray' not in seen.stdout.split()
