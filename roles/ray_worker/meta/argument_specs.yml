---
argument_specs:
  main:
    short_description: Run a Ray worker that comes back by itself
    description:
      - Joins the host to a head that P(muster.cluster.ray_head#role) set up, and waits until the head counts it as alive.
      - The head's address, port and token are read from the head, which does not have to be in the same play.
      - It installs the head's versions of Ray and Python. If it is asked for others, it refuses before it changes anything.
      - It brings in P(muster.cluster.skylet#role) and P(muster.cluster.dependencies#role), and needs no sudo.
      - A healthy Ray is restarted only when its settings, variables, Python or version change. While a job uses it,
        that is refused unless C(muster_force) has V(busy).
      - A start of Ray notifies the handler topic C(muster ray restarted).
    author: The muster.cluster contributors
    options:
      ray_worker_head:
        description: The head's name in the inventory. By default, the one host of the group C(head).
        type: str
      ray_worker_port:
        description: The head's port. By default the head is asked.
        type: int
      ray_worker_resources:
        description: Custom resources of this node. C(CPU), C(GPU) and C(memory) override what Ray detects.
        type: dict
      ray_worker_start_options:
        description: More options for C(ray start), as a list or one line.
        type: raw
      ray_worker_temp_dir:
        description: Where Ray keeps its logs and sockets, in 32 characters or fewer. By default, a folder under C(/tmp).
        type: str
      ray_worker_env:
        description: Variables for Ray's own processes.
        type: dict
      ray_worker_object_store_gb:
        description: The size of the object store in GiB. By default Ray takes a share of the memory.
        type: float
