---
- name: Converge
  hosts: containers
  gather_facts: false
  roles:
    - role: muster.cluster.docker_init
      docker_init_image: "{{ test_image }}"
      docker_init_run_options: --env GREETING=hello
      docker_init_host_setup: echo run >> ~/host-setup-runs
