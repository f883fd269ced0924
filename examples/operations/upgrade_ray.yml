---
# Moves the cluster to the `ray.version` in its file, once its jobs have ended. Edit that line, and then:
#   ansible-playbook upgrade_ray.yml -e muster_file=cluster.yml
# If the file has `run`, add --skip-tags run, or its job runs again.
# All nodes must have the same Ray, so they change together, and Ray's actors and objects are lost.
- name: Find the cluster's hosts
  ansible.builtin.import_playbook: muster.cluster.connect

- name: Let the jobs end
  hosts: head
  gather_facts: false
  tasks:
    - name: Wait for up to six hours until no job is pending or running
      muster.cluster.job_info:
        limit: 0
      register: queue
      until: ansible_check_mode or queue.jobs | length == 0
      retries: 2160
      delay: 10

# It refuses to restart Ray under a job that has begun since.
- name: Install that Ray, and restart it
  ansible.builtin.import_playbook: muster.cluster.launch
