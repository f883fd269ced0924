---
argument_specs:
  main:
    short_description: Run setup, Ray and jobs in one long-lived container
    description:
      - Installs Docker where it is missing, pulls the image, and starts a container on the host's network, with the
        host's GPUs.
      - The container is made anew only when its image or options change. While a job runs, that is refused unless
        C(muster_force) has V(busy).
      - It brings in P(muster.cluster.skylet#role).
    author: The muster.cluster contributors
    options:
      docker_init_image:
        description: The image. V(false) removes the node's container; when unset, the node is left as it is.
        type: raw
      docker_init_run_options:
        description: More options for C(docker run), as a list or one line.
        type: raw
      docker_init_login:
        description:
          - The login for a private registry, as C(server), C(username) and C(password_env).
          - C(password_env) names a key of C(muster_secrets), or a variable in the control machine's environment.
          - ECR needs no login when the node has a role.
        type: dict
      docker_init_object_store_gb:
        description: The size of Ray's object store in GiB, so that the container gets enough shared memory for it.
        type: float
      docker_init_host_setup:
        description: Bash that runs on the host, before Docker and outside it. It needs no image.
        type: str
