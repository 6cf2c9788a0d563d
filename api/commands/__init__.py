"""The commands, one to a file. Each imports what it needs as it runs, so help appears at once."""
