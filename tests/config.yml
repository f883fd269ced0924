---
modules:
  # That of the control machine. `job` and `job_info` also run on nodes with Python 3.9, which a test of their own checks.
  python_requires: ">=3.10"
