---
# What is left unset stays as the node has it, because the other roles bring this one in.
skylet_name:
skylet_address:
skylet_first_port:
skylet_env:
skylet_secrets:
skylet_autostop:
skylet_unit_template:
skylet_log_rotation_template:
