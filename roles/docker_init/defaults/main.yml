---
docker_init_image:
docker_init_run_options:
docker_init_login:
docker_init_object_store_gb:
docker_init_host_setup:
