---
- name: Have the nodes serve metrics, and the head list them
  muster.cluster.node_metrics:
    enabled: "{{ ray_metrics_enabled }}"
    folder: "{{ ray_metrics_folder if ray_metrics_host in ['', inventory_hostname] else omit }}"
  register: ray_metrics_endpoint

- name: Configure Prometheus
  ansible.builtin.import_tasks: prometheus.yml
  when: ray_metrics_endpoint.is_head and ray_metrics_enabled | bool
