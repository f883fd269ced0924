"""Starting Ray, keeping it alive, and asking it about its nodes."""
