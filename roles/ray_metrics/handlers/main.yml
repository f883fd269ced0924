---
# A topic needs one listener. Add your own, to reload Prometheus.
- name: Say that Prometheus's configuration changed
  ansible.builtin.debug:
    msg: Prometheus reads {{ ray_metrics_real_folder }}/{{ ray_metrics_endpoint.cluster }}.yml when it is reloaded.
  listen: muster metrics changed
