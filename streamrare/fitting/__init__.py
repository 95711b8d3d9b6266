"""Mixing measures fitted to a fingerprint."""
