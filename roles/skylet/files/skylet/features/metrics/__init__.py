"""Metrics for Prometheus: one port on each node, and a list of all nodes on the head."""
