---
argument_specs:
  main:
    short_description: Run a Ray head that comes back by itself
    description:
      - Starts the head of a Ray cluster, with token authentication and every port pinned, and waits until it is alive.
      - It brings in P(muster.cluster.skylet#role) and P(muster.cluster.dependencies#role), and needs no sudo.
      - A healthy Ray is restarted only when its settings, variables, Python or version change. While a job uses it,
        that is refused unless C(muster_force) has V(busy).
      - A start of Ray notifies the handler topic C(muster ray restarted).
    author: The muster.cluster contributors
    options:
      ray_head_port:
        description: The port that workers and drivers connect to. By default 6379.
        type: int
      ray_head_dashboard:
        description: Whether to run the dashboard, on the head's loopback address. By default it runs.
        type: bool
      ray_head_resources:
        description: Custom resources of this node. C(CPU), C(GPU) and C(memory) override what Ray detects.
        type: dict
      ray_head_start_options:
        description: More options for C(ray start), as a list or one line.
        type: raw
      ray_head_temp_dir:
        description: Where Ray keeps its logs and sockets, in 32 characters or fewer. By default, a folder under C(/tmp).
        type: str
      ray_head_env:
        description: Variables for Ray's own processes.
        type: dict
      ray_head_object_store_gb:
        description: The size of the object store in GiB. By default Ray takes a share of the memory.
        type: float
      ray_head_workers:
        description:
          - The hosts that may be this head's workers. By default, all hosts of the inventory.
          - The head forgets a worker that is not among them and does not answer, so that jobs on all nodes do not wait for it.
        type: list
        elements: str
