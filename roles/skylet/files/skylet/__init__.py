"""The agent on every node. Standard library only, Python 3.9 and newer."""
