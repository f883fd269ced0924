---
argument_specs:
  main:
    short_description: Run skylet, the daemon that looks after a node
    description:
      - Installs skylet under C(~/.muster/node) of the login user, or of a C(become_user), and starts it.
      - It needs Linux, Python 3.9 and no sudo.
      - skylet keeps Ray alive, runs slow steps in the background, holds the job queue and applies autostop.
      - It comes back after a reboot through a systemd unit where one can be installed, else through a crontab line.
      - A variable that is left unset keeps the value that the node has.
      - A start of the daemon notifies the handler topic C(muster skylet restarted).
    author: The muster.cluster contributors
    options:
      skylet_name:
        description:
          - The cluster's name. A host that is part of another cluster is refused.
          - With none, a cluster is called after its head.
        type: str
      skylet_address:
        description:
          - The address at which the other nodes reach this one.
          - By default a head uses the address that Ansible connected to, and a worker the one on its route to the head.
        type: str
      skylet_first_port:
        description: The first of the 5000 ports that skylet and Ray use on this host. At first it is 20000.
        type: int
      skylet_env:
        description: Variables for setup, Ray's workers and jobs.
        type: dict
      skylet_secrets:
        description:
          - Names of secret variables. Their values come from the mapping C(muster_secrets), else from the control machine's
            environment, and are stored only in a file that skylet's user alone can read.
        type: list
        elements: str
      skylet_autostop:
        description:
          - As C(autostop) in a cluster file, such as V(30m) or V(off). A worker that has none follows its head.
          - When it fires, Ray, jobs and skylet end. The machine is never powered off.
        type: raw
      skylet_unit_template:
        description:
          - A template in the place of the role's C(skylet.service.j2), for the systemd unit. The playbook C(launch) uses it too.
          - The node keeps it until it is given another. V(skylet.service.j2) brings the default back.
        type: str
      skylet_log_rotation_template:
        description:
          - A template in the place of the role's C(log-rotation.conf.j2), for the limits on the node's logs. The playbook
            C(launch) uses it too.
          - The node keeps it until it is given another. V(log-rotation.conf.j2) brings the default back.
        type: str
