"""The way in: the table of verbs, and the handlers that span several features."""
