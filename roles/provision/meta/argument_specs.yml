---
argument_specs:
  main:
    short_description: Find or create a cluster's nodes, and add them to the running inventory
    description:
      - Run it in a play on localhost. It returns when every node answers, with nothing installed on any.
      - It sets the fact C(muster_result). The C(muster_*) variables apply as they do to the playbooks.
    author: The muster.cluster contributors
    options:
      provision_file:
        description: The path of a cluster file.
        type: str
        default: ""
      provision_spec:
        description: A spec, as a mapping or as YAML text. It overrides the file.
        type: raw
        default: ""
