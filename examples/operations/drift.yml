---
# Fails if a launch would change anything, and says what. Run it every night, in AWX as a job of the type Check:
#   ansible-playbook drift.yml --check --diff -e muster_file=cluster.yml
# If the file has `run`, add --skip-tags run, or its job counts as a change.
- name: Make sure that this only looks
  hosts: localhost
  gather_facts: false
  any_errors_fatal: true
  tasks:
    - name: Require check mode
      ansible.builtin.assert:
        that: ansible_check_mode
        fail_msg: Pass --check. Without it, this playbook would launch the cluster.
        quiet: true

- name: Compare the cluster with its file
  ansible.builtin.import_playbook: muster.cluster.launch

- name: Report drift
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Require that a launch would change nothing
      ansible.builtin.assert:
        that: muster_result.changes | length == 0
        fail_msg: "The cluster differs from its file: {{ muster_result.changes | map(attribute='what') | unique | join(', ') }}"
        quiet: true
