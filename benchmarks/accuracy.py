"""Errors, coverage and cost of the estimates on simulated sources, as the tables of docs/accuracy.md.

python benchmarks/accuracy.py
"""

import math
import time
from itertools import product

import numpy as np

from streamrare import SymbolCounter, estimate
from streamrare.estimates.estimate import METHODS
from streamrare.simulate import Source

EVENTS = (10**4, 10**5, 10**6)
LOADS = (0.5, 1.5, 4)
"""Events per symbol of the alphabet."""
SAMPLES = 8
HORIZON = 4
INTERVAL_COLUMNS = {
    "Alphabet covered": ".0%",
    "No upper end": ".0%",
    "`alphabet_low` under the truth by": ".1%",
    "Entropy covered": ".0%",
    "Entropy interval, nats": ".3f",
    "Forecast covered": ".0%",
    "Forecast interval, log": ".2f",
}

# Each shape maps the symbols' quantiles in (0, 1) to their weights.
SHAPES = {
    "bounded, in a family": {
        "uniform": np.ones_like,
        "two steps": lambda u: np.where(u < 0.6, 1, 5),
        "ramp": lambda u: 1 + 5 * u,
    },
    "skewed, in a family": {
        "Zipf 0.7": lambda u: u**-0.7,
        "Zipf 1.1": lambda u: u**-1.1,
        "exponential": lambda u: -np.log(u),
    },
    "bounded, in no family": {
        "five steps": lambda u: 1.6 ** np.floor(5 * u),
        "S-curve": lambda u: 3 + 2 * np.tanh(6 * u - 3),
        "sawtooth": lambda u: 1 + 4 * (3 * u % 1) * u,
    },
    "skewed, in no family": {
        "log-logistic": lambda u: (u / (1 - u)) ** 0.5,
        "broken power law": lambda u: np.minimum((20 * u) ** -0.6, (20 * u) ** -1.3),
        "Zipf over a ramp": lambda u: 0.05 / u + 2 - 1.5 * u,
    },
}


def build_source(shape, alphabet):
    return Source(shape((np.arange(alphabet) + 0.5) / alphabet))


def compute_log_error(value, truth):
    return abs(math.log((value + 1) / (truth + 1)))


def is_covered(low, high, truth):
    return low <= truth <= (math.inf if high is None else high)


def compute_textbook_estimates(fingerprint):
    """Return Chao1, the Miller-Madow entropy, and Chao's extrapolation of the discovery curve."""
    events, once, twice = fingerprint.events, fingerprint.get(1, 0), fingerprint.get(2, 0)
    unseen = once * (once - 1) / (2 * (twice + 1))
    shares = fingerprint.counts / events
    entropy = -(shares * np.log(shares)) @ fingerprint.symbols + (fingerprint.distinct - 1) / (2 * events)
    return fingerprint.distinct + unseen, entropy, unseen * -math.expm1(-HORIZON * once / unseen)


def measure_sample(source, events, rng):
    """Return each method's three errors on one sample, and the row of `INTERVAL_COLUMNS`."""
    fingerprint, further_events = source.fingerprint(events, rng), HORIZON * events
    new_symbols = source.new_symbols(events, further_events)
    results = {method: estimate(fingerprint, method) for method in ("auto", "npmle")}
    answers = {
        method: (r.alphabet, r.entropy, r.new_symbols(further_events)) for method, r in results.items()
    }
    answers["textbook"] = compute_textbook_estimates(fingerprint)
    errors = {
        method: (
            compute_log_error(size, source.alphabet),
            abs(entropy - source.entropy),
            compute_log_error(new, new_symbols),
        )
        for method, (size, entropy, new) in answers.items()
    }
    auto = results["auto"]
    forecast_low, forecast_high = auto.new_symbols_interval(further_events)
    return errors, (
        is_covered(auto.alphabet_low, auto.alphabet_high, source.alphabet),
        auto.alphabet_high is None,
        compute_log_error(auto.alphabet_low, source.alphabet),
        is_covered(auto.entropy_low, auto.entropy_high, source.entropy),
        auto.entropy_high - auto.entropy_low,
        is_covered(forecast_low, forecast_high, new_symbols),
        compute_log_error(forecast_high, forecast_low),
    )


def measure_independent_events(rng):
    """Print two tables: the mean errors of each method, and the coverage of the default's intervals."""
    error_rows, interval_rows = [], []
    for group, shapes in SHAPES.items():
        samples = []
        for shape, events, load in product(shapes.values(), EVENTS, LOADS):
            source = build_source(shape, round(events / load))
            samples += [measure_sample(source, events, rng) for _ in range(SAMPLES)]
        errors, intervals = zip(*samples, strict=True)
        for method in errors[0]:
            size, entropy, forecast = np.mean([sample[method] for sample in errors], axis=0)
            error_rows.append((group, method, f"{size:.1%}", f"{entropy:.3f}", f"{forecast:.1%}"))
        interval_rows.append(
            (group, *map(format, np.mean(intervals, axis=0), INTERVAL_COLUMNS.values(), strict=True))
        )
    print_table(("Sources", "Method", "Alphabet", "Entropy, nats", "Forecast"), error_rows)
    print_table(("Sources", *INTERVAL_COLUMNS), interval_rows)


def measure_bursts(rng, alphabet=5000, length=10):
    rows = []
    for (name, exponent), visits in product((("uniform", 0), ("Zipf 0.7", 0.7)), (1, 3)):
        source, trials = Source.zipf(alphabet, exponent), []
        for _ in range(5 * SAMPLES):
            counter = SymbolCounter()
            counter.update(source.bursts(alphabet * visits * length, rng, length, concurrent=20))
            ordered, bare = estimate(counter), estimate(counter.fingerprint)
            trials.append(
                (
                    compute_log_error(bare.alphabet, alphabet),
                    compute_log_error(ordered.alphabet, alphabet),
                    is_covered(ordered.alphabet_low, ordered.alphabet_high, alphabet),
                )
            )
        bare_error, ordered_error, covered = np.mean(trials, axis=0)
        rows.append((name, visits, f"{bare_error:.1%}", f"{ordered_error:.1%}", f"{covered:.0%}"))
    print_table(
        ("Source", "Visits per symbol", "Error from the fingerprint", "From the counter", "Covered"), rows
    )


def measure_refit_times(rng):
    rows = []
    for events in (10**2, 10**4, 10**6, 10**9):
        source = Source.zipf(min(events, 10**6))
        fingerprints = [source.fingerprint(events, rng) for _ in range(SAMPLES)]
        row = [f"{events:,}"]
        for method, warm in product(METHODS, (False, True)):
            previous, times = estimate(fingerprints[-1], method), []
            for fingerprint in 5 * fingerprints:
                started = time.thread_time()
                previous = estimate(fingerprint, method, previous if warm else None)
                times.append(time.thread_time() - started)
            row.append(f"{1000 * np.median(times):.2f}")
        rows.append(row)
    print_table(("Events", *(text for method in METHODS for text in (f"`{method}`, cold, ms", "Warm"))), rows)


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print()


if __name__ == "__main__":
    for measurement in (measure_independent_events, measure_bursts, measure_refit_times):
        measurement(np.random.default_rng(0))
