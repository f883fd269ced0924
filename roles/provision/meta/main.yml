---
galaxy_info:
  author: The muster.cluster contributors
  description: Finds or creates the nodes of a cluster, and adds them to the running inventory
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
  platforms:
    - name: GenericLinux
      versions: [all]
dependencies: []
