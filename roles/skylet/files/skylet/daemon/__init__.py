"""The process that looks after a node while no command runs."""
