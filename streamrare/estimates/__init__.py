"""Numbers and intervals from a fitted measure."""
