---
- name: Converge
  hosts: localhost
  gather_facts: false
  roles:
    - role: muster.cluster.provision
      provision_spec: {name: molecule, nodes: 2}
