"""The NumPy record types that the tracker shares with its kernels."""

from typing import Any

import numpy as np

type Record = Any
"""One element of a structured array, whose fields are attributes in a kernel. It is a view of the array."""
type Records = Any
"""A structured array."""


def _build_dtype(*names: str) -> np.dtype[np.void]:
    return np.dtype([(name, np.float64) for name in names])


WINDOW_DTYPE = _build_dtype(
    "log_distinct",
    "log_repeats",  # log(events / distinct), without floods
    "singleton_share",
    "top_share",  # of the events without floods, that of the most frequent symbol
    "log_fill",  # log of the share of the window's span that followed its last being empty
    "recapture",  # square root of the share of symbols common to the last two windows
    "pair_symbol_count",  # sampled symbols in each of those two; 0 until they exist
    "pair_log_distinct",  # their mean `log_distinct`
    "exposure",
    "measured_log_size",
    "measurement_variance",
)
"""The statistics of one window, and the alphabet size that they imply."""

FIT_AVERAGES = (
    "lower_margin",  # log(alphabet / alphabet_low)
    "upper_margin",
    "unbounded_share",  # of the fits that have no `alphabet_high`
    "visit_length",
    "log_lowest_rate",  # per window, at exposure 0
    "log_highest_rate",
)

MODEL_DTYPE = _build_dtype(
    *FIT_AVERAGES,
    "fit_weight",  # the total weight of the fits averaged so far
    # The usual values and the noise of the window statistics.
    "usual_distinct",
    "usual_top_share",
    "usual_log_fill",
    "usual_exposure",
    "exposure_variance",
    "repeats_dispersion",
    "recapture_dispersion",
    "singleton_variance",
    "drift_variance",
    "recapture_log_distinct",  # `log_distinct` when `recapture` was measured
    # The Kalman filter on the log of the alphabet size.
    "log_size",
    "size_variance",
    "mean_innovation",
    "prior_variance",  # the part of a measurement's error that is due to the prior on exposure
)
"""What has been learned about a source, apart from its curves."""
