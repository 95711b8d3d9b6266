"""The positions of one monitor's steps on the scales of its window and its history."""

import math

import numpy as np

from streamrare.config.settings import MonitorConfig
from streamrare.counting.fingerprint import Int64Array
from streamrare.counting.history import TIME_BUCKET_COUNT
from streamrare.counting.rows import StepSchedule
from streamrare.units import Span


def compute_bucket_width(every: Span, remember: Span) -> int:
    """Return the width of a time bucket in the unit of `remember`: whole steps if `every` has that unit."""
    unit = every.amount if every.unit == remember.unit else 1
    return unit * math.ceil(remember.amount / unit / TIME_BUCKET_COUNT)


def compute_buckets(config: MonitorConfig, starts_ms: Int64Array, start_events: Int64Array) -> Int64Array:
    """Return the `StepSchedule.buckets` of steps that begin at these times, after so many events."""
    positions = starts_ms if config.remember.timed else start_events
    buckets: Int64Array = positions[:, None] - np.array([0, config.remember.amount])
    return buckets // compute_bucket_width(config.every, config.remember)


def build_schedule(
    config: MonitorConfig, batch_ends: Int64Array, boundaries_ms: Int64Array, boundary_events: Int64Array
) -> StepSchedule:
    """Step i lies between elements i and i + 1 of `boundaries_ms` and of `boundary_events`."""
    every, window = config.every, config.window
    starts_ms, start_events = boundaries_ms[:-1], boundary_events[:-1]
    if window is None:
        positions = window_starts = np.zeros_like(batch_ends)
    elif not window.timed:
        end_events = (
            boundary_events[1:]
            if every.timed
            else np.maximum(boundary_events[1:], start_events + every.amount)
        )
        positions, window_starts = start_events, np.minimum(start_events, end_events - window.amount)
    elif every.timed:
        positions, window_starts = starts_ms, starts_ms + (every.amount - window.amount)
    else:
        positions, window_starts = boundaries_ms[1:], boundaries_ms[1:] + (1 - window.amount)
    return StepSchedule(
        batch_ends, positions, window_starts, compute_buckets(config, starts_ms, start_events)
    )
