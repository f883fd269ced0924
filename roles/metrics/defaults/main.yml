---
metrics_enabled: true
metrics_host: ""
metrics_folder: ~/prometheus
metrics_token_mode: "0600"
metrics_template: prometheus.yml.j2
