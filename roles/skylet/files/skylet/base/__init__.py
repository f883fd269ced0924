"""Files, processes, sockets and errors. It knows nothing of Ray, jobs or the user's setup."""
