---
galaxy_info:
  author: The muster.cluster contributors
  description: Lets Prometheus scrape every node of a cluster
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
  platforms:
    - name: GenericLinux
      versions: [all]
dependencies: []
