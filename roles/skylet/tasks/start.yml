---
# One call stores the settings, secrets and autostop, writes the unit and the log rotation from templates/, or from
# skylet_unit_template and skylet_log_rotation_template, and restarts skylet if that is needed.
- name: Apply the settings, the unit and log rotation, and run skylet
  muster.cluster.node:
    role: skylet
    phase: start
