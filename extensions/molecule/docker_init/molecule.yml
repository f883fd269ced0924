---
scenario:
  name: docker_init
