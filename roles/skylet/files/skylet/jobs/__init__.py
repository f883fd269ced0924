"""What runs inside a job's own processes.

Running jobs and their Ray workers find `programs/` through `code/current`, also after an upgrade, so its paths and
what its programs read must never change.
"""
