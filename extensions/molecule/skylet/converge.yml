---
- name: Converge
  hosts: head
  gather_facts: false
  vars:
    muster_secrets: {API_KEY: from-the-vault}
  roles:
    - role: muster.cluster.skylet
      skylet_env: {GREETING: hello}
      skylet_autostop: 12h
