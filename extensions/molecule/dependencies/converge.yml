---
- name: Converge
  hosts: head
  gather_facts: false
  roles:
    - role: muster.cluster.dependencies
      dependencies_pip: [cowsay]
      dependencies_setup: python -c 'import cowsay; print("run")' >> ~/setup-runs
