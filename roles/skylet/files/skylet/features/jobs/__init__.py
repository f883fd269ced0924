"""Running jobs: submission, scheduling, the runner, and what workers do for it."""
