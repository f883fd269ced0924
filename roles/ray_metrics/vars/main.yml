---
# On the head it is where skylet put the targets: under `become`, ~ would be another user's home.
ray_metrics_real_folder: "{{ ray_metrics_endpoint.targets_file | dirname if ray_metrics_endpoint.targets_file else ray_metrics_folder }}"
