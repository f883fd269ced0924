---
argument_specs:
  main:
    short_description: Run skylet, the daemon that looks after a node
    description:
      - Installs skylet under C(~/.muster/node) of the login user and starts it. It needs Linux, Python 3.9 and no sudo.
      - skylet keeps Ray alive, runs slow steps in the background, holds the job queue and applies autostop.
      - It comes back after a reboot through a systemd unit where one can be installed, else through a crontab line.
      - A variable that is left unset keeps the value that the node has.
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
            environment, and are stored only in a file that the login user alone can read.
        type: list
        elements: str
      skylet_autostop:
        description:
          - As C(autostop) in a cluster file, such as V(30m) or V(off). Give every host the same.
          - When it fires, Ray, jobs and skylet end. The machine is never powered off.
        type: raw
