---
- name: Verify
  hosts: head
  gather_facts: false
  tasks:
    - name: A task that needs the worker's resource runs there
      ansible.builtin.raw: >-
        .muster/node/shell python -c 'import os, ray;
        print("ran on", ray.get(ray.remote(resources={"licence": 2})(lambda: os.uname().nodename).remote(), timeout=200))'
      register: seen
      changed_when: false
      failed_when: "'ran on ' ~ groups.workers[0] not in seen.stdout"
