---
- name: Have the nodes serve metrics, and the head list them
  muster.cluster.node_metrics:
    enabled: "{{ metrics_enabled }}"
    folder: "{{ metrics_folder if metrics_host in ['', inventory_hostname] else omit }}"
  register: metrics_endpoint

- name: Configure Prometheus
  ansible.builtin.import_tasks: prometheus.yml
  when: metrics_endpoint.is_head and metrics_enabled | bool
