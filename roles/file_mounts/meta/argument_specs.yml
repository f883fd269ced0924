---
argument_specs:
  main:
    short_description: Put a workdir, local files, buckets and EFS on a node
    description:
      - Sends only the files that differ, over the host's own connection, and never deletes what a job wrote.
      - What git ignores is not sent.
      - Relative paths start at the playbook's folder.
      - It brings in P(muster.cluster.skylet#role) and P(muster.cluster.docker_init#role).
    author: The muster.cluster contributors
    options:
      file_mounts_workdir:
        description: A folder on the control machine, or a mapping with a git C(url) and C(ref). It becomes C(~/workdir).
        type: raw
      file_mounts_file_mounts:
        description:
          - Targets on the node, each with a local path, an C(s3://) or C(efs://) address, or a mapping with C(source)
            and C(mode).
          - Once this is set, what an earlier run mounted and this no longer lists is unmounted.
        type: dict
      file_mounts_exclude:
        description: More patterns to leave out, as in C(.gitignore).
        type: list
        elements: str
      file_mounts_follow_links:
        description: Whether a link that leads outside its source is replaced by what it points to. By default it is not.
        type: bool
      file_mounts_outputs:
        description:
          - The cluster's C(outputs). Their local targets are not sent.
          - If one goes to a bucket, the node gets the tool that saves it.
        type: dict
      file_mounts_compat:
        description: With V(skypilot), C(~/sky_workdir) is another name for C(~/workdir).
        type: str
      file_mounts_region:
        description: The AWS region of C(efs://) sources.
        type: str
      file_mounts_from_host:
        description: A host that has the files already. Targets that a node lacks come from there, and the others stay.
        type: str
