---
- name: Take the workflow's cluster down
  ansible.builtin.import_playbook: ../playbooks/down.yml

# AWX counts a failure as handled once another step follows it, so the last step gives the verdict.
- name: Report how the workflow went
  hosts: localhost
  gather_facts: false
  vars:
    _before: "{{ muster_results[muster_name] | default({}) }}"
  tasks:
    - name: Fail if the job did not succeed
      ansible.builtin.assert:
        that:
          - not _before.failed | default(true)
          - _before.jobs | length > 0
        fail_msg: >-
          The cluster is deleted, and the step before this one failed:
          {{ (_before.error | default('see its output.', true)).splitlines()[0] }}
        quiet: true
