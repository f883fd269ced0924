---
argument_specs:
  main:
    short_description: Let Prometheus scrape every node of a cluster
    description:
      - Apply it to the head. Every node then serves Ray's metrics and skylet's, also a node that joins later. On a
        worker the role does nothing.
      - It writes Prometheus's configuration and a token that can only read metrics, and notifies the handler topic
        C(muster metrics changed) when either changes. It installs no Prometheus, needs no sudo and restarts no Ray.
    author: The muster.cluster contributors
    options:
      ray_metrics_enabled:
        description: Whether the nodes serve metrics.
        type: bool
        default: true
      ray_metrics_host:
        description: The host that runs Prometheus, by its name in the inventory. By default, the head.
        type: str
        default: ""
      ray_metrics_folder:
        description: The folder on that host for C(<cluster>.yml) and C(<cluster>.token), and on the head also for
          C(<cluster>.json), which lists the nodes. The default is C(~/prometheus).
        type: str
        default: ~/prometheus
      ray_metrics_token_mode:
        description: The mode of the token's file. The default is C(0600).
        type: str
        default: "0600"
      ray_metrics_template:
        description: The path of your own template for Prometheus's configuration.
        type: str
        default: prometheus.yml.j2
