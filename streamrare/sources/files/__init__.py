"""Regular files: read once to their end, or followed through rotation."""
