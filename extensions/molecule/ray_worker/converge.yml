---
- name: Have a head
  ansible.builtin.import_playbook: ../ray_head/converge.yml

- name: Converge
  hosts: workers
  gather_facts: false
  roles:
    - role: muster.cluster.ray_worker
      ray_worker_resources: {licence: 2}
      ray_worker_object_store_gb: 0.1
