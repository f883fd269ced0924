---
galaxy_info:
  author: The muster.cluster contributors
  description: Puts a workdir, local files, buckets and EFS on a node
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
  platforms:
    - name: GenericLinux
      versions: [all]
dependencies: []
