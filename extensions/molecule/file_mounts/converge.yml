---
- name: Converge
  hosts: head
  gather_facts: false
  roles:
    - role: muster.cluster.file_mounts
      file_mounts_workdir: project
      file_mounts_exclude: [left-out.txt]
      file_mounts_file_mounts:
        /srv/one.txt: project/kept.txt
