"""Pulling an image and making the node's container. host/container.py runs commands in it."""
