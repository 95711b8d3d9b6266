"""Lines and tables as Arrow batches of symbols, groups and times."""
