"""The plots of one series, as SVG. No value from the input is drawn, only numbers."""

# mypy: disable-error-code="no-untyped-call"

import io
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from matplotlib import dates, rc_context, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

type Float64Array = NDArray[np.float64]

MAX_POINT_COUNT = 400
"""A longer series is drawn as this many means, so the page's size does not follow the series' length."""

_MAX_LINEAR_RANGE = 30
"""Beyond this ratio to the distinct count, the alphabet gets a logarithmic axis."""

_BLUE, _GREY, _ORANGE, _BLACK = "#2563eb", "#6b7280", "#d97706", "#1f2937"
_TICK_FORMATS = ["%Y", "%b %Y", "%b %d", "%H:%M", "%H:%M", "%H:%M:%S"]
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "streamrare",
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "text.color": _BLACK,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.edgecolor": "#d1d5db",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.labelcolor": _GREY,
    "grid.color": "#eef0f3",
    "xtick.color": _GREY,
    "ytick.color": _GREY,
    "lines.linewidth": 1.3,
}


class AlertSpan(NamedTuple):
    start: datetime
    end: datetime
    color: str


class _DownsampledSeries:
    """The records of a series in at most about `MAX_POINT_COUNT` runs of consecutive steps."""

    def __init__(self, estimates: pa.Table) -> None:
        self._estimates = estimates
        days = np.asarray(dates.date2num(estimates["time"].to_numpy()))
        gaps = np.diff(days)
        median_gap = np.median(gaps) if len(gaps) else 0
        # No line is drawn across a time when the monitor was not running.
        gap_ends = 1 + np.flatnonzero(gaps > max(10 * median_gap, (days[-1] - days[0]) / 50))
        self._starts = np.union1d(np.arange(0, len(days), -(-len(days) // MAX_POINT_COUNT)), gap_ends)
        self._breaks = self._starts.searchsorted(gap_ends)
        self.is_averaged = len(self._starts) < len(days)
        self.marker = "o" if len(days) < 30 else ""
        self.days = self._compute_means(days)

    def _get_values(self, column: str) -> Float64Array:
        values = self._estimates[column].to_numpy().astype(np.float64)
        return np.where(np.isfinite(values), values, np.nan)

    def _insert_breaks(self, values: Float64Array) -> Float64Array:
        return np.insert(values, self._breaks, np.nan)

    def _compute_means(self, values: Float64Array) -> Float64Array:
        known_counts = np.add.reduceat(~np.isnan(values), self._starts)
        totals = np.add.reduceat(np.nan_to_num(values), self._starts)
        return self._insert_breaks(totals / np.where(known_counts, known_counts, np.nan))

    def get_means(self, column: str) -> Float64Array:
        return self._compute_means(self._get_values(column))

    def get_maxima(self, column: str) -> Float64Array:
        return self._insert_breaks(np.fmax.reduceat(self._get_values(column), self._starts))

    def get_unbounded_mask(self) -> NDArray[np.bool_]:
        unbounded = np.isnan(self._get_values("alphabet_high")) & ~np.isnan(self._get_values("alphabet_low"))
        return self._compute_means(unbounded.astype(np.float64)) > 0.5

    def draw_line(self, axes: Axes, column: str, color: str, label: str = "") -> None:
        axes.plot(
            self.days, self.get_means(column), color=color, label=label, marker=self.marker, markersize=3
        )

    def draw_band(
        self, axes: Axes, low: Float64Array, high: Float64Array, color: str, label: str, alpha: float = 0.2
    ) -> None:
        if not np.isnan(low + high).all():
            axes.fill_between(self.days, low, high, color=color, alpha=alpha, linewidth=0, label=label)


def _format_tick(value: float, _position: float) -> str:
    for size, unit in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.4g}{unit}"
    return f"{value:.4g}"


def _draw_alphabet(axes: Axes, steps: _DownsampledSeries) -> None:
    low, high, unbounded = (
        steps.get_means("alphabet_low"),
        steps.get_means("alphabet_high"),
        steps.get_unbounded_mask(),
    )
    # A very wide interval runs off the top, rather than flatten the lines.
    max_value = np.nanmax([1, *steps.get_means("alphabet"), *steps.get_means("distinct")])
    top = 1.1 * min(1.5 * max_value, np.nanmax([max_value, *high]))
    axes.set_title("How many values there are")
    steps.draw_line(axes, "alphabet", _BLUE, "seen + unseen")
    steps.draw_band(axes, low, np.where(unbounded, low, high), _BLUE, "95% interval")
    if unbounded.any():
        steps.draw_band(axes, low, np.where(unbounded, top, low), _BLUE, "no upper limit", alpha=0.07)
    steps.draw_line(axes, "distinct", _GREY, "distinct seen")
    distinct = steps.get_means("distinct")
    if (distinct > 0).any() and max_value > _MAX_LINEAR_RANGE * np.median(distinct[distinct > 0]):
        axes.set_yscale("log", nonpositive="mask")
        axes.yaxis.set_minor_locator(ticker.NullLocator())
        axes.set_ylim(distinct[distinct > 0].min() / 2, top)
    else:
        axes.set_ylim(0, top)


def _draw_new_values(axes: Axes, steps: _DownsampledSeries) -> None:
    axes.set_title("Never-seen values per step")
    steps.draw_line(axes, "new_seen", _ORANGE, "seen")
    if steps.is_averaged:
        steps.draw_band(
            axes, steps.get_means("new_seen"), steps.get_maxima("new_seen"), _ORANGE, "most in one step"
        )
    steps.draw_line(axes, "new_expected", _BLACK, "forecast")
    # Everything is new at the start, which would dwarf the rest.
    after_warmup = steps.get_maxima("new_seen")[len(steps.days) // 20 :]
    axes.set_ylim(*np.multiply((-0.04, 1.1), np.nanmax([1, *after_warmup])))


def _draw_events(axes: Axes, steps: _DownsampledSeries) -> None:
    axes.set_title("Events in the window")
    steps.draw_line(axes, "events", _GREY)
    axes.set_ylim(0, 1.1 * np.nanmax([1, *steps.get_means("events")]))


def _draw_entropy(axes: Axes, steps: _DownsampledSeries) -> None:
    axes.set_title("Entropy (nats)")
    steps.draw_line(axes, "entropy", _BLUE)
    steps.draw_band(
        axes, steps.get_means("entropy_low"), steps.get_means("entropy_high"), _BLUE, "95% interval"
    )


def _draw_support(axes: Axes, steps: _DownsampledSeries) -> None:
    axes.set_title("Support: events per value")
    steps.draw_line(axes, "support_upper", _BLACK, "commonest")
    steps.draw_line(axes, "support_lower", _BLUE, "rarest")
    if (steps.get_means("support_upper") > 0).any():
        axes.set_yscale("log", nonpositive="mask")
        axes.yaxis.set_minor_locator(ticker.NullLocator())


def _draw_atoms(axes: Axes, estimates: pa.Table) -> None:
    axes.set_title("Fitted atoms: share of events")
    fitted = np.flatnonzero(pc.list_value_length(estimates["atoms"]).fill_null(0))
    selected_fits = {"midway": (fitted[len(fitted) // 2], "#9ca3af")} if len(fitted) > 2 else {}
    selected_fits |= {"latest": (fitted[-1], _BLUE)} if len(fitted) else {}
    for label, (index, color) in selected_fits.items():
        row = estimates.slice(index, 1).to_pylist()[0]
        points = zip(row["atoms"], row["weights"] or (), strict=False)
        atoms, weights = np.reshape([point for point in points if point[0] > 0], (-1, 2)).T
        axes.vlines(atoms, 0, weights, color=color)
        axes.plot(atoms, weights, "o", color=color, markersize=4, label=label, clip_on=False)
    low, high = axes.dataLim.intervalx
    axes.set_xlim(*((low / 4, high * 4) if 0 < low < np.inf else (0.1, 10)))
    axes.set_xscale("log")
    axes.set_ylim(bottom=0)
    axes.set_xlabel("expected events per value in the window")
    axes.xaxis.set_major_formatter(_format_tick)
    axes.xaxis.set_minor_locator(ticker.NullLocator())
    axes.yaxis.set_major_formatter(ticker.PercentFormatter(1, decimals=0))


def _draw_alerts(axes: Axes, spans: Sequence[AlertSpan]) -> None:
    days = dates.date2num([time for span in spans for time in (span.start, span.end)]).reshape(-1, 2)
    axes.broken_barh(
        [(start, end - start) for start, end in days],
        (-1, 3),
        transform=axes.get_xaxis_transform(),
        zorder=0.6,
        facecolor=[(span.color, 0.12) for span in spans],
        edgecolor=[(span.color, 0.55) for span in spans],  # shows an alert that is shorter than a pixel
        linewidth=0.7,
    )


def _set_date_ticks(axes: Axes, max_tick_count: int) -> None:
    """Day ticks restart at each month, so drop a month's last one if it is too close to the next."""
    locator = dates.AutoDateLocator(UTC, minticks=3, maxticks=max_tick_count)
    axes.xaxis.set_major_locator(locator)
    start, end = axes.get_xlim()
    ticks = np.array([tick for tick in locator() if start <= tick <= end])
    if len(ticks) > 2:
        gaps = np.diff(ticks)
        ticks = ticks[np.append(gaps > 0.7 * gaps.max(), True)]
    axes.set_xticks(ticks, dates.ConciseDateFormatter(locator, UTC, _TICK_FORMATS).format_ticks(list(ticks)))


def render_chart(estimates: pa.Table, spans: Sequence[AlertSpan]) -> str:
    """Return the plots of `estimates`, which are sorted by time, with `spans` shaded."""
    steps = _DownsampledSeries(estimates)
    first, last = estimates["time"][0].as_py(), estimates["time"][-1].as_py()
    margin = (last - first) / 200 or timedelta(minutes=1)
    with rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(11, 8.2))
        grid = {"left": 0.05, "right": 0.985, "top": 0.96, "bottom": 0.06, "hspace": 0.5, "wspace": 0.13}
        panels = figure.subplot_mosaic("AA;NN;VE;SM", height_ratios=(1.9, 1.2, 1, 1), gridspec_kw=grid)
        for key, draw in zip(
            "ANVES",
            (_draw_alphabet, _draw_new_values, _draw_events, _draw_entropy, _draw_support),
            strict=True,
        ):
            axes = panels[key]
            draw(axes, steps)
            limits = axes.get_ylim()
            if spans:
                _draw_alerts(axes, spans)
            axes.set(xlim=(first - margin, last + margin), ylim=limits)
            _set_date_ticks(axes, 11 if key in "AN" else 7)
            axes.yaxis.set_major_formatter(_format_tick)
        _draw_atoms(panels["M"], estimates)
        for axes in panels.values():
            if axes.get_legend_handles_labels()[0]:
                axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=5, frameon=False, borderaxespad=0)
        svg = io.StringIO()
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return "<svg" + svg.getvalue().partition("<svg")[2]
