---
- name: Verify
  hosts: containers
  gather_facts: false
  tasks:
    - name: Commands run in the container, and the host was set up once
      ansible.builtin.raw: .muster/node/shell sh -c 'test -e /.dockerenv && echo $GREETING' && cat host-setup-runs
      register: seen
      changed_when: false
      failed_when: seen.stdout.split() != ['hello', 'run']
