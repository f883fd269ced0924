---
- name: Verify
  hosts: head
  gather_facts: false
  tasks:
    - name: A driver joins on the chosen port
      ansible.builtin.raw: .muster/node/shell python -c 'import ray; print("joined", ray.init()["gcs_address"])'
      register: seen
      changed_when: false
      failed_when: seen.stdout is not search('joined \S+:6400')
