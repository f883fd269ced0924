---
# Shared by every scenario. They make no hosts: tests/e2e/test_molecule.py boots some and names their inventory,
# which has the groups `head`, `workers` and `containers`. Any throwaway hosts in those groups do as well.
prerun: false
dependency:
  name: galaxy
  enabled: false
ansible:
  executor:
    backend: ansible-playbook
    args:
      ansible_playbook:
        - --inventory=${MUSTER_TEST_INVENTORY}
scenario:
  test_sequence:
    - converge
    - idempotence
    - verify
