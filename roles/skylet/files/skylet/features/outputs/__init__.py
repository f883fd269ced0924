"""What jobs leave on a node, and what of it has no copy anywhere else."""
