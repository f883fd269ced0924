---
ray_head_port:
ray_head_dashboard:
ray_head_resources:
ray_head_start_options:
ray_head_temp_dir:
ray_head_env:
ray_head_object_store_gb:
ray_head_workers: "{{ groups.all }}"
