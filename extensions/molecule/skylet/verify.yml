---
- name: Verify
  hosts: head
  gather_facts: false
  tasks:
    - name: Commands get the variables and the secrets
      ansible.builtin.raw: .muster/node/shell printenv GREETING API_KEY
      register: seen
      changed_when: false
      failed_when: seen.stdout.split()[-2:] != ['hello', 'from-the-vault']

    - name: The daemon runs, and counts the idle time
      ansible.builtin.raw: >-
        echo '{"verb": "status", "args": {}}' | .muster/node/code/python -I -S .muster/node/code/current
      register: seen
      changed_when: false
      failed_when: >-
        '"daemon": true' not in seen.stdout or '"idle": 43200' not in seen.stdout
