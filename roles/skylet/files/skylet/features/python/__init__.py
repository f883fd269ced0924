"""The node's one Python environment: choosing an interpreter, getting uv, and installing packages."""
