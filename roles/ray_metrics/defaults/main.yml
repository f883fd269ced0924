---
ray_metrics_enabled: true
ray_metrics_host: ""
ray_metrics_folder: ~/prometheus
ray_metrics_token_mode: "0600"
ray_metrics_template: prometheus.yml.j2
