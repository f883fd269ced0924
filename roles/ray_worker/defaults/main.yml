---
ray_worker_head:
ray_worker_port:
ray_worker_resources:
ray_worker_start_options:
ray_worker_temp_dir:
ray_worker_env:
ray_worker_object_store_gb:
