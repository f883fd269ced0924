---
galaxy_info:
  author: The muster.cluster contributors
  description: Runs a node's setup, Ray and jobs in one long-lived container
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
  platforms:
    - name: GenericLinux
      versions: [all]
dependencies: []
