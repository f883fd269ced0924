---
- name: Converge
  hosts: head
  gather_facts: false
  roles:
    - role: muster.cluster.ray_head
      ray_head_dashboard: false
      ray_head_object_store_gb: 0.1
    - role: muster.cluster.ray_metrics
