"""Compiled scanners. Each reads lines as spans of a buffer and writes the spans of their fields."""
