"""The machine and the node's place on it: its system, its container, the daemon's service and how commands run."""
