---
- name: Verify
  hosts: head
  gather_facts: false
  tasks:
    - name: Setup ran once with the packages, and Ray is installed
      ansible.builtin.raw: cat setup-runs && .muster/node/shell python -c 'import ray; print(ray.__name__)'
      register: seen
      changed_when: false
      failed_when: seen.stdout.split() != ['run', 'ray']
