---
- name: Take the workflow's cluster down
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Delete the cluster, or else stop it
      block:
        - name: Delete the cluster
          ansible.builtin.import_role:
            name: muster.cluster.provision
            tasks_from: command
          vars:
            _muster_command: down
      rescue:
        - name: Stop the cluster, which keeps the outputs that could not be saved
          ansible.builtin.import_role:
            name: muster.cluster.provision
            tasks_from: command
          vars:
            _muster_command: stop

        - name: Fail, since the cluster is still there
          ansible.builtin.fail:
            msg: The cluster is stopped and not deleted, for the reason above. Mend that, and run `Muster down` on it.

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
