---
# Machines with no playbook or role of ours: make them, look at them, delete them.
- name: Use the modules alone
  hosts: localhost
  gather_facts: false
  module_defaults:
    group/muster.cluster.cluster:
      provider: "{{ provider | default('local') }}"
  tasks:
    - name: Use two machines for a while
      block:
        - name: Have two machines
          muster.cluster.cluster:
            name: plain
            spec: {nodes: 2}

        - name: Look them up
          muster.cluster.cluster_info:
            name: plain
          register: found

        - name: Say what there is
          ansible.builtin.debug:
            msg: "plain has {{ found.clusters[0].nodes | map(attribute='name') | join(' and ') }}"
      always:
        - name: Delete them
          muster.cluster.cluster:
            name: plain
            state: absent
