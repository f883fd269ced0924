---
# Patches and reboots the workers one at a time, while Ray jobs go on. A worker that fails ends the run, and stays drained.
#   ansible-playbook site.yml -e muster_file=cluster.yml
# For a cluster that the roles built alone, leave out the two imports.
- name: Find the cluster's hosts
  ansible.builtin.import_playbook: muster.cluster.connect

- name: Patch and reboot each worker
  hosts: workers
  serial: 1
  gather_facts: false
  tasks:
    - name: Wait until Ray has no work here
      muster.cluster.ray_node:
        state: drained
        timeout: 3600

    - name: Install the updates
      become: true
      ansible.builtin.apt:
        update_cache: true
        upgrade: safe

    - name: Reboot
      become: true
      ansible.builtin.reboot:

    - name: Join Ray again
      muster.cluster.ray_node:
        state: active

- name: Check that the cluster is whole
  ansible.builtin.import_playbook: muster.cluster.status
  vars:
    muster_require: up
