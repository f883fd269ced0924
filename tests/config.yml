---
modules:
  # The modules for jobs run on nodes, whose oldest Python this is.
  python_requires: ">=3.9"
