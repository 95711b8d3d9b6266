"""Estimates of a source's current state from its window and its history. See docs/tracking.md."""
