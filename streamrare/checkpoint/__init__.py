"""The stored state: its schema, its migrations and its file."""
