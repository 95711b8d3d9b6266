"""Track one source: learn its shape slowly from a history sample, and its size quickly from the window."""

import math
from copy import copy

import msgspec
import numpy as np

from streamrare.counting.fingerprint import Int64Array
from streamrare.counting.results import StepCounts
from streamrare.estimates.estimate import estimate
from streamrare.estimates.tracking.curves import CURVE_COUNT, GRID_SIZE
from streamrare.estimates.tracking.dtypes import MODEL_DTYPE, WINDOW_DTYPE, Record, Records
from streamrare.estimates.tracking.filter_kernels import compute_estimates, measure_window, update_filter
from streamrare.estimates.tracking.history import MAX_BUCKET_COUNT, HistorySample
from streamrare.estimates.tracking.learning import SpanFit, average_fit, find_typical_buckets, learn_noise
from streamrare.estimates.tracking.state import Schedule, TrackedEstimate, TrackerState, WindowFit

MAX_BUCKET_CAPACITY = 2048
_BUCKETS_PER_WINDOW = 4
_EPSILON = 1e-6
_REFIT_CHANGE = 1 / 8
"""While the window is fitted by itself, the relative change of its events that causes a refit."""
_MAX_CONFLICT_WINDOWS, _CONFLICT_DECAY = 3.0, 4.0
"""The history is dropped once the windows have contradicted it for this long."""
_FITS_PER_HORIZON = 8
_MIN_HORIZON_BUCKET_COUNT = 8
_HORIZON_GAIN = 0.3
_TURNOVER_TOLERANCE, _MAX_TURNOVER_CORRECTION = 0.12, 0.5
"""The horizon shrinks while its turnover exceeds the tolerance by a standard deviation, and otherwise
grows as fast as time passes."""
_INITIAL_SIZE_VARIANCE = 0.1
_ESTIMATE_FIELDS = TrackedEstimate.__struct_fields__[:-2]
_WINDOW_FIELDS = WINDOW_DTYPE.names or ()


class SourceTracker:
    """Estimates the current source of one sliding window. The result depends only on the steps added."""

    _estimate: TrackedEstimate | None
    _window_fit: WindowFit | None

    def __init__(self, state: TrackerState | None = None) -> None:
        self._clear_state()
        if state:
            self._history, self._schedule = HistorySample(state.history), copy(state.schedule)
            self._curves[:], self._estimate = state.curves.reshape(self._curves.shape), state.estimate
            self._window_fit = copy(state.window_fit)
            for name, value in state.model.items():
                self._model[name] = value
            windows = np.column_stack([state.windows[name] for name in _WINDOW_FIELDS])
            self._current[:], self._past = windows[:1], windows[1:]

    def snapshot(self) -> TrackerState:
        """Return the state from which the constructor continues with identical results."""
        windows = np.concatenate((self._current, self._past))
        return TrackerState(
            self._history.snapshot(),
            copy(self._schedule),
            dict(zip(MODEL_DTYPE.names or (), self._model.item(), strict=True)),
            dict(zip(_WINDOW_FIELDS, windows.T.copy(), strict=True)),
            self._curves.flatten(),
            self._estimate,
            copy(self._window_fit),
        )

    @property
    def nbytes(self) -> int:
        """The size of the arrays held."""
        return self._history.nbytes + self._past.nbytes + self._curves.nbytes

    def add_step(
        self, step: StepCounts, elapsed: float, bucket_capacity: int = MAX_BUCKET_CAPACITY
    ) -> TrackedEstimate | None:
        """Add one step and estimate the source at its end.

        Args:
            step: The counts of the step and of the window that ends with it.
            elapsed: The length of the step, as a share of the window's.
            bucket_capacity: The most symbols that the history keeps per quarter of a window.

        Returns:
            The estimate, or None if the window is empty.
        """
        schedule, has_events = self._schedule, step.new_symbols.events > 0
        is_unchanged = not has_events and step.events == schedule.previous_events
        schedule.previous_events = step.events
        if not step.distinct:
            schedule.time_since_empty = 0.0
            self._history.flush_steps()
            return None
        elapsed = min(max(elapsed, _EPSILON), 1.0)
        schedule.age += elapsed
        schedule.bucket_duration += elapsed
        schedule.time_since_fit += elapsed
        schedule.time_since_update += elapsed
        schedule.time_since_empty += elapsed
        if is_unchanged and self._estimate:
            return self._estimate

        cells = step.get_cells()
        is_first_window = self._estimate is None or schedule.age <= 1 + _EPSILON
        if has_events or self._estimate is None:
            self._update_size(cells, is_first_window)
            if schedule.conflict_duration > _MAX_CONFLICT_WINDOWS:
                self._clear_state()
                self._schedule.time_since_empty = schedule.time_since_empty
                return self.add_step(step, elapsed, bucket_capacity)
            self._history.add_step(*step.entries, step.sampling_rate, bucket_capacity)
        result = self._estimate = (
            self._fit_window(step, is_seed=True) if is_first_window else self._compute_estimate(step, cells)
        )
        if has_events and schedule.bucket_duration > 1 / _BUCKETS_PER_WINDOW - _EPSILON:
            self._close_bucket(step)
        return result

    def _clear_state(self) -> None:
        self._history, self._schedule = HistorySample(), Schedule()
        self._curves = np.zeros((CURVE_COUNT, GRID_SIZE))
        self._current, self._past = np.zeros((1, len(_WINDOW_FIELDS))), np.zeros((0, len(_WINDOW_FIELDS)))
        self._window_row, self._model_row = _view_windows(self._current), np.zeros(1, MODEL_DTYPE)
        self._window: Record = self._window_row[0]
        self._model: Record = self._model_row[0]
        self._model["usual_top_share"] = 1.0
        self._estimate = self._window_fit = None

    def _update_size(self, cells: Int64Array, is_first_window: bool) -> None:
        schedule = self._schedule
        span, schedule.time_since_update = min(schedule.time_since_update, 1.0), 0.0
        measure_window(self._window_row, self._model_row, cells)
        if schedule.time_since_empty < 1 + 2 * span:
            self._window["log_fill"] = math.log(min(schedule.time_since_empty, 1.0))
        if not is_first_window and update_filter(self._window_row, self._model_row, self._curves, span):
            schedule.conflict_duration += span
        elif schedule.conflict_duration:
            schedule.conflict_duration = max(schedule.conflict_duration - _CONFLICT_DECAY * span, 0.0)

    def _fit_window(self, step: StepCounts, *, is_seed: bool = False) -> TrackedEstimate:
        """Fit the window by itself if it has changed enough. With `is_seed`, start the model from the fit."""
        if previous := self._window_fit:
            previous.added_events += step.new_symbols.events
            if (
                max(previous.added_events, previous.events - step.events) < _REFIT_CHANGE * step.events
                and abs(step.distinct - previous.distinct) < _REFIT_CHANGE * step.distinct / 2
            ):
                return _scale_sizes(previous.estimate, step.distinct / previous.distinct, step.distinct)
        fit = estimate(step.get_snapshot())
        atoms, weights = fit.measure.summarize_atoms()
        values = {name: getattr(fit, name) for name in _ESTIMATE_FIELDS}
        result = TrackedEstimate(**values, atoms=atoms, weights=weights)
        self._window_fit = WindowFit(result, step.events, step.distinct)
        if is_seed:
            model = self._model
            model["fit_weight"], model["size_variance"] = 0.0, _INITIAL_SIZE_VARIANCE
            model["log_size"] = self._window["measured_log_size"] = math.log(result.alphabet)
            average_fit(model, self._curves, self._window_row, SpanFit(fit, 1.0), 1.0)
            if not model["usual_distinct"]:
                learn_noise(model, self._curves, self._window_row, 1)
            model["usual_distinct"], model["usual_top_share"] = step.distinct, self._window["top_share"]
        return result

    def _compute_estimate(self, step: StepCounts, cells: Int64Array) -> TrackedEstimate:
        assert self._estimate
        values = compute_estimates(self._window_row, self._model_row, self._curves, cells)
        tracked = TrackedEstimate(*values, self._estimate.atoms, self._estimate.weights)
        if not self._schedule.conflict_duration and step.sampling_rate == 1:
            self._window_fit = None
            return tracked
        fitted = self._fit_window(step)
        is_excluded = (
            not fitted.alphabet_low <= math.exp(self._model["log_size"]) <= (fitted.alphabet_high or math.inf)
        )
        if self._schedule.conflict_duration and is_excluded:
            return fitted
        # Neither the error of sampling nor that of a wrong shape is in the tracked entropy.
        return msgspec.structs.replace(
            tracked, entropy=fitted.entropy, entropy_low=fitted.entropy_low, entropy_high=fitted.entropy_high
        )

    def _close_bucket(self, step: StepCounts) -> None:
        schedule, window = self._schedule, self._window
        window_buckets = min(max(round(1 / schedule.bucket_duration), 1), _BUCKETS_PER_WINDOW)
        schedule.bucket_duration = 0.0
        self._history.close_bucket()
        if schedule.age < 1 - _EPSILON:
            return
        gap = int(window_buckets > 1)  # so that one visit is not in both windows
        if len(self._past) >= window_buckets + gap:
            recent_count, earlier_count, common_count = self._history.count_recaptures(window_buckets, gap)
            window["pair_symbol_count"] = symbol_count = math.sqrt(recent_count * earlier_count)
            window["recapture"] = math.sqrt((common_count + 0.25) / (symbol_count + 0.25))
            self._model["recapture_log_distinct"] = log_distinct = window["log_distinct"]
            earlier = _view_windows(self._past)[window_buckets + gap - 1]
            window["pair_log_distinct"] = (log_distinct + earlier["log_distinct"]) / 2
        self._past = np.concatenate((self._current, self._past[: MAX_BUCKET_COUNT - 1]))
        fit_interval = max(schedule.horizon_bucket_count / _BUCKETS_PER_WINDOW / _FITS_PER_HORIZON, 1.0)
        if schedule.time_since_fit > fit_interval - _EPSILON:
            self._update_shape(step, window_buckets)

    def _update_shape(self, step: StepCounts, window_buckets: int) -> None:
        schedule, windows = self._schedule, _view_windows(self._past)
        learn_noise(self._model, self._curves, windows, 2 * window_buckets)
        if len(windows) < _MIN_HORIZON_BUCKET_COUNT:
            windows, fit = windows[:1], SpanFit(estimate(step.get_snapshot()), 1.0)
        else:
            horizon = max(round(schedule.horizon_bucket_count), _MIN_HORIZON_BUCKET_COUNT)
            windows = windows[:horizon]
            is_typical = find_typical_buckets(windows, window_buckets)
            volumes, windows = is_typical * np.exp(windows["log_distinct"]), windows[is_typical]
            fit = self._fit_history(volumes, window_buckets, step)
        rate_factor = average_fit(self._model, self._curves, windows, fit, schedule.time_since_fit)
        schedule.time_since_fit = 0.0
        if self._estimate:
            scale = rate_factor * math.exp(self._window["exposure"])
            atoms, weights = fit.estimate.measure.scale_rates(scale).summarize_atoms()
            self._estimate = msgspec.structs.replace(self._estimate, atoms=atoms, weights=weights)

    def _fit_history(self, volumes: np.ndarray, window_buckets: int, step: StepCounts) -> SpanFit:
        """Fit the last `len(volumes)` buckets, and adapt the next horizon to the turnover within them."""
        turnover, deviation = self._history.measure_turnover(volumes)
        turnover = max(turnover, 0.0)
        factor = (_TURNOVER_TOLERANCE / max(turnover - deviation, _EPSILON)) ** _HORIZON_GAIN
        max_bucket_count = min(
            len(volumes) + window_buckets * self._schedule.time_since_fit, MAX_BUCKET_COUNT
        )
        self._schedule.horizon_bucket_count = min(len(volumes) * factor, max_bucket_count)
        sample, sampling_rate = self._history.build_snapshot(volumes)
        if not sample.fingerprint.events:
            return SpanFit(estimate(step.get_snapshot()), 1.0)
        fit = estimate(sample)
        if sampling_rate < 1:
            # To the extent that the window holds the alphabet, it shows the share that was really sampled.
            sampled_count = self._history.count_symbols(window_buckets, sampling_rate) + 0.5
            seen_share = min(sampled_count / (fit.alphabet or 1.0), 1.0)
            sampling_rate *= (sampled_count / step.distinct / sampling_rate) ** seen_share
        correction = min(turnover**3 / (turnover**2 + deviation**2), _MAX_TURNOVER_CORRECTION)
        return SpanFit(fit, np.count_nonzero(volumes) / window_buckets, sampling_rate, correction)


def _view_windows(rows: np.ndarray) -> Records:
    return rows.view(WINDOW_DTYPE)[:, 0]


def _scale_sizes(fitted: TrackedEstimate, factor: float, distinct: float) -> TrackedEstimate:
    """Carry a fit over to a window with `factor` times its distinct count."""
    if factor == 1:
        return fitted
    # More symbols in the window mean a larger alphabet only to the extent that the window holds it.
    factor **= min(distinct / fitted.alphabet, 1.0)
    alphabet = max(factor * fitted.alphabet, float(distinct))
    return msgspec.structs.replace(
        fitted,
        alphabet=alphabet,
        alphabet_low=max(factor * fitted.alphabet_low, float(distinct)),
        alphabet_high=fitted.alphabet_high and max(factor * fitted.alphabet_high, alphabet),
    )
