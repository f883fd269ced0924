---
# Launch a cluster, then treat its workers as any other hosts.
- name: Launch the cluster
  ansible.builtin.import_playbook: muster.cluster.launch
  vars:
    muster_spec:
      name: pipeline
      nodes: 2
      ray: {dashboard: false}
    # Your own roles run on every node before Python and Ray are installed, as a driver's would.
    muster_pre_roles: [announce]

- name: Use the workers
  hosts: muster_pipeline_workers
  gather_facts: false
  tasks:
    - name: Leave a note on each
      ansible.builtin.copy:
        content: "{{ muster_host.name }} is at {{ muster_host.internal_ip }}\n"
        dest: ~/note.txt
        mode: "0644"
