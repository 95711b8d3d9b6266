"""Rules that fire and resolve as steps close."""
