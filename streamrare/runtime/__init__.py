"""Driving the monitor: reading, threads, the clock and the checkpoint."""
