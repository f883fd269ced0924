---
galaxy_info:
  author: The muster.cluster contributors
  description: Runs the daemon that keeps Ray alive, holds the job queue and stops an idle node
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
  platforms:
    - name: GenericLinux
      versions: [all]
dependencies: []
