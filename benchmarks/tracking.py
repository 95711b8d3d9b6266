"""Compare tracked estimates with fits of each window alone, on simulated sources of known alphabet.

python benchmarks/tracking.py [SEED_COUNT]

Each source runs for three days at 3,000 events an hour, with five times the traffic by day as by night. Its
alphabet doubles or halves on the third day. Errors are means of |log(estimate / truth)|, and in nats for
the entropy. They cover the second day, except `changed`, which covers 2 to 6 hours after the change.
"""

import sys
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamrare import Monitor
from streamrare.records import EstimateRecord

HOUR_SECONDS = 3600
START_HOUR, CHANGE_HOUR, END_HOUR = 480_000, 56, 72
EVENTS_PER_HOUR, EVENTS_PER_VISIT, LIFETIME_HOURS = 3000, 6, 12
COLUMNS = ("alphabet", "changed", "coverage", "entropy", "entropy coverage", "lower", "upper")


class Source(NamedTuple):
    weights: np.ndarray
    visit_hours: float = 0.0
    """The duration of a visit, or 0 for independent events."""
    has_turnover: bool = False


def iter_sources(generator: np.random.Generator) -> Iterator[tuple[str, Source]]:
    yield "uniform, 25,000", Source(np.ones(25_000))
    yield "Zipf 1.0, 15,000", Source(1 / np.arange(1.0, 15_001))
    yield "log-normal, 10,000", Source(generator.lognormal(0, 1.5, 10_000))
    yield "1-minute visits, 3,000", Source(generator.uniform(0.2, 2, 3000), 1 / 60)
    yield "10-minute visits, 3,000", Source(generator.uniform(0.2, 2, 3000), 1 / 6)
    yield "replaced every 12 hours, 5,000", Source(np.ones(5000), has_turnover=True)


def simulate_events(source: Source, is_growing: bool, generator: np.random.Generator) -> pa.Table:
    """The larger alphabet is two copies of `source.weights`."""
    visit_length, size = EVENTS_PER_VISIT if source.visit_hours else 1, len(source.weights)
    hours = generator.uniform(0, END_HOUR, END_HOUR * EVENTS_PER_HOUR * 5 // 3 // visit_length)
    hours = hours[generator.uniform(0, 5, len(hours)) < 3 + 2 * np.cos(hours * np.pi / 12)]
    symbols = generator.choice(size, len(hours), p=source.weights / source.weights.sum())
    symbols += size * generator.integers(2, size=len(hours)) * ((hours > CHANGE_HOUR) == is_growing)
    if source.has_turnover:
        symbols += 2 * size * (hours / LIFETIME_HOURS + symbols % size / size).astype(int)
    lengths = generator.geometric(1 / visit_length, len(hours))
    hours = hours.repeat(lengths) + generator.uniform(0, source.visit_hours, lengths.sum())
    times = pa.array(((START_HOUR + hours) * HOUR_SECONDS).astype(np.int64), pa.timestamp("s", "UTC"))
    return pa.table({"time": times, "id": symbols.repeat(lengths)}).sort_by("time")


def compute_records(events: pa.Table) -> list[EstimateRecord]:
    monitor = Monitor(field="id", time_field="time", every="4m")
    return [each for each in monitor.update(events) + monitor.finish() if isinstance(each, EstimateRecord)]


def fit_windows(events: pa.Table) -> list[EstimateRecord]:
    """Return the last record of a new monitor for each of some hours, which has no history."""
    hours = events["time"].cast(pa.int64()).to_numpy() // HOUR_SECONDS - START_HOUR
    selected_hours = [*range(24, 48, 2), *range(CHANGE_HOUR + 1, CHANGE_HOUR + 6)]
    return [compute_records(events.filter(hours == hour))[-1] for hour in selected_hours]


def compute_errors(records: list[EstimateRecord], source: Source, is_growing: bool) -> list[float]:
    def select_field(name: str) -> np.ndarray:
        return np.array([np.inf if (value := getattr(each, name)) is None else value for each in records])

    def compute_log_errors(name: str, truth: np.ndarray) -> np.ndarray:
        return np.abs(np.log(select_field(name) / truth))

    def compute_coverage(name: str, truth: np.ndarray) -> float:
        is_covered = (select_field(f"{name}_low") <= truth) & (truth <= select_field(f"{name}_high"))
        return is_covered[is_steady | is_changed].mean()

    hours = np.array([record.time.timestamp() for record in records]) / HOUR_SECONDS - START_HOUR
    is_steady, is_changed = (hours > 24) & (hours <= 48), abs(hours - CHANGE_HOUR - 4) <= 2
    copies, shares = 1 + ((hours > CHANGE_HOUR) == is_growing), source.weights / source.weights.sum()
    alphabet, entropy = copies * len(shares), np.log(copies) - shares @ np.log(shares)
    events_per_copy = select_field("events") / copies
    return [
        compute_log_errors("alphabet", alphabet)[is_steady].mean(),
        compute_log_errors("alphabet", alphabet)[is_changed].mean(),
        compute_coverage("alphabet", alphabet),
        np.abs(select_field("entropy") - entropy)[is_steady].mean(),
        compute_coverage("entropy", entropy),
        compute_log_errors("support_lower", events_per_copy * shares.min())[is_steady].mean(),
        compute_log_errors("support_upper", events_per_copy * shares.max())[is_steady].mean(),
    ]


def main() -> None:
    seed_count = int(sys.argv[1]) if len(sys.argv) > 1 else 2
    generator = np.random.default_rng(0)
    print(f"| Source | {' | '.join(COLUMNS)} |\n{'|---' * (len(COLUMNS) + 1)}|")
    for name, source in iter_sources(generator):
        errors = []
        for is_growing in (True, False) * seed_count:
            events = simulate_events(source, is_growing, generator)
            errors.append(
                [compute_errors(run(events), source, is_growing) for run in (compute_records, fit_windows)]
            )
        cells = (f"{tracked:.2f} ({fitted:.2f})" for tracked, fitted in np.mean(errors, axis=0).T)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
