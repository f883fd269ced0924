---
# Two clusters side by side. Each import has its own variables, and its own muster_result.
- name: Launch the first cluster
  ansible.builtin.import_playbook: muster.cluster.launch
  vars:
    muster_spec: {name: blue, ray: {dashboard: false}, run: "echo this is $MUSTER_CLUSTER"}

- name: Launch the second cluster
  ansible.builtin.import_playbook: muster.cluster.launch
  vars:
    muster_spec: {name: green, ray: {dashboard: false}, run: "echo this is $MUSTER_CLUSTER"}

- name: Use both heads
  hosts: muster_blue_head:muster_green_head
  gather_facts: false
  tasks:
    - name: Say where each is
      ansible.builtin.debug:
        msg: "{{ muster_host.cluster }} has its head at {{ muster_host.internal_ip }}"
