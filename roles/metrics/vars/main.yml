---
# On the head it is where skylet put the targets: under `become`, ~ would be another user's home.
metrics_real_folder: "{{ metrics_endpoint.targets_file | dirname if metrics_endpoint.targets_file else metrics_folder }}"
