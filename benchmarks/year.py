"""A year of one-minute steps with the default settings, on values that keep being replaced.

    python benchmarks/year.py

Prints the processor time per step, the size of the state and the memory for each month.
"""

import time

import numpy as np
import psutil

from streamrare import Monitor

START_SECONDS, DAY_SECONDS = 1_767_225_600, 86_400
EVENTS_PER_DAY, ALPHABET_SIZE = 30_000, 3000

if __name__ == "__main__":
    monitor, rng = Monitor(field="id"), np.random.default_rng(0)
    for month in range(12):
        started_at, record_count = time.process_time(), 0
        for day in range(30 * month, 30 * month + 30):
            seconds = np.sort(rng.integers(0, DAY_SECONDS, EVENTS_PER_DAY)) + day * DAY_SECONDS
            ids = rng.integers(0, ALPHABET_SIZE, len(seconds)) + seconds // 60
            record_count += len(monitor.update({"time": START_SECONDS + seconds, "id": ids}))
        print(
            f"month {month + 1:2}: {1e3 * (time.process_time() - started_at) / record_count:.2f} ms a step, "
            f"{len(monitor.snapshot()) >> 10} KiB of state, "
            f"{psutil.Process().memory_info().rss >> 20} MiB in all"
        )
