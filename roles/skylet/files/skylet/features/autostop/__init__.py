"""Ending a node that has been idle, or up, for too long."""
