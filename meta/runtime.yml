---
requires_ansible: ">=2.16.0"
action_groups:
  cluster:
    - autostop
    - cluster
    - cluster_info
    - job
    - job_info
    - managed_job
    - managed_job_info
    - offers_info
    - ray_node
    - wait_for_ssh
plugin_routing:
  modules:
    autostop:
      action_plugin: muster.cluster.cluster
    cluster_info:
      action_plugin: muster.cluster.cluster
    job_info:
      action_plugin: muster.cluster.job
    managed_job_info:
      action_plugin: muster.cluster.managed_job
    offers_info:
      action_plugin: muster.cluster.cluster
    wait_for_ssh:
      action_plugin: muster.cluster.cluster
