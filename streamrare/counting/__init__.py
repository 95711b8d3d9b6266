"""Symbols counted into fingerprints: cumulatively, in sliding windows, and within a memory cap."""
