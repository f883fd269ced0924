---
provision_file: ""
provision_spec: ""
