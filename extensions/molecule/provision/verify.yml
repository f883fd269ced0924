---
- name: Verify
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Both nodes exist, and can be deleted
      muster.cluster.cluster:
        name: molecule
        provider: local
        state: absent
      register: deleted
      failed_when: deleted.removed | length != 2
