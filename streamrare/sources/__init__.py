"""Inputs as partitions of whole lines or table rows, with positions that can be stored."""
