---
# A topic needs one listener. Add your own, to reload Prometheus.
- name: Say that Prometheus's configuration changed
  ansible.builtin.debug:
    msg: Prometheus reads {{ metrics_real_folder }}/{{ metrics_endpoint.cluster }}.yml when it is reloaded.
  listen: muster metrics changed
