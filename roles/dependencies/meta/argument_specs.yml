---
argument_specs:
  main:
    short_description: Build a node's Python environment and run its setup
    description:
      - Builds one environment with Ray in it, using uv, on a host that needs only python3. Then it runs the setup script.
      - A node with no route to a package index is sent its wheels by the control machine.
      - With none of its variables set, it keeps what an earlier use of the role asked for.
      - It brings in P(muster.cluster.skylet#role), P(muster.cluster.docker_init#role) and
        P(muster.cluster.file_mounts#role).
    author: The muster.cluster contributors
    options:
      dependencies_python:
        description: A version such as V("3.12"), or an interpreter on the node, which the setup script may make.
        type: raw
      dependencies_pip:
        description: Packages to install.
        type: raw
      dependencies_requirements:
        description: A requirements file on the control machine.
        type: str
      dependencies_ray_version:
        description: The version of Ray. By default the one that this release pins, or the one that an image has.
        type: raw
      dependencies_setup:
        description:
          - Bash, or a list of scripts, run in C(~/workdir).
          - It runs again when it, the node's variables or one of its inputs changes, after it failed, or when
            C(muster_force) has V(setup).
        type: raw
      dependencies_setup_inputs:
        description: Files and folders on the control machine whose change makes the setup script run again.
        type: raw
      dependencies_recorded:
        description: The versions of C(python) and C(ray) that the cluster's other nodes have. A new node prefers them.
        type: dict
      dependencies_from_host:
        description: A host that is set up already. Its requirements and setup inputs stand in for local files.
        type: str
