"""Files on a node: those that the control machine sends, copies of buckets, and mounts."""
