"""The head's record of jobs, their logs, and the pipe to each one's runner."""
