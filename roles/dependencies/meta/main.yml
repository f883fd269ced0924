---
galaxy_info:
  author: The muster.cluster contributors
  description: Builds a node's Python environment and runs its setup
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
  platforms:
    - name: GenericLinux
      versions: [all]
dependencies: []
