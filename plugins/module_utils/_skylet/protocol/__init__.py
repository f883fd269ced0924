"""What the control machine and a node's skylet say to each other, with a module for each area.

This package is also `skylet.protocol` on every node. So it imports only the standard library and itself, and runs on
Python 3.9. Its annotations are read at run time: write `Optional[X]`, and import no `annotations` from `__future__`.
"""
