"""A saved series as one HTML page."""

import heapq
from collections.abc import Sequence
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from streamrare.errors import InputError, require_extra
from streamrare.records import EstimateRecord
from streamrare.report.markup import (
    Markup,
    check_page_path,
    join_markup,
    render_examples,
    render_html,
    render_sentences,
    render_table,
    write_page,
)
from streamrare.report.model import GROWTH_RULE, Episode, Series, pair_alerts, rank_series
from streamrare.report.reader import read_series
from streamrare.sinks.text import (
    format_against_expected,
    format_alphabet,
    format_count,
    format_explanation,
    format_number,
    format_probability,
    format_series_name,
    format_timestamp,
)
lazy from streamrare.report.charts import AlertSpan, render_chart

MAX_PLOT_COUNT = 12
MAX_ROW_COUNT = 2000

_RULE_COLORS = {
    GROWTH_RULE: "#dc2626",
    "entropy_shift": "#7c3aed",
    "new_error": "#db2777",
    "silence": "#475569",
    "unusable_lines": "#a16207",
}
_THRESHOLD_COLOR = "#0d9488"


def _get_rule_color(rule: str) -> str:
    return _RULE_COLORS.get(rule, _THRESHOLD_COLOR)


def _render_rule(rule: str) -> Markup:
    return render_html(t'<b class="rule" style="color: {_get_rule_color(rule)}">{rule}</b>')


def _format_figures(last: EstimateRecord) -> dict[str, str]:
    return {
        "Events": f"{last.events:,}",
        "Distinct seen": f"{last.distinct:,}",
        "Seen + unseen (95% range)": format_alphabet(last),
        "Entropy (nats)": format_number(last.entropy, ".2f"),
        "Chance next is unseen": format_probability(last.unseen_mass),
    }


def _render_ranking(ranked: Sequence[Series]) -> Markup:
    rows = []
    for index, series in enumerate(ranked[:MAX_ROW_COUNT]):
        name = series.name
        link = render_html(t'<a href="#series-{index}">{name}</a>') if index < MAX_PLOT_COUNT else name
        alerts = str(len(series.episodes) or "related" * bool(series.related_episodes))
        figures = [
            f"{series.peak_growth:,.1f}×" if series.peak_growth else "",
            format_against_expected(series.new_count, series.expected_new_count),
            *_format_figures(series.last).values(),
        ]
        cells = join_markup(render_html(t"<td>{figure}</td>") for figure in figures)
        style = "firing" * series.is_firing
        rows.append(
            render_html(t'<tr><td class="words">{link}</td><td class="{style}">{alerts}</td>{cells}</tr>')
        )
    note = "The strongest growth first. Growth is new values over expected ones in a growth alert."
    note += " The last five columns describe the latest window."
    if len(ranked) > MAX_PLOT_COUNT:
        note += f" The first {MAX_PLOT_COUNT} of {len(ranked):,} are plotted."
    if len(ranked) > MAX_ROW_COUNT:
        note += f" The first {MAX_ROW_COUNT:,} are listed."
    title = "Fields" if all(series.last.group is None for series in ranked) else "Series"
    headings = ("Name", "Alerts", "Growth", "New (expected)", *_format_figures(ranked[0].last))
    return render_table(title, note, "numbers", headings, rows)


def _render_episode(episode: Episode) -> Markup:
    alert = episode.alert
    start = format_timestamp(episode.start) if episode.start else "before this series"
    end = (
        f"to {format_timestamp(episode.end)}"
        if episode.end
        else Markup('<span class="firing">still firing</span>')
    )
    return render_html(t"""<tr><td>{start}<br>{end}</td>
<td class="words"><b>{format_series_name(alert.monitor, alert.group)}</b><br>{_render_rule(alert.rule)}</td>
<td class="words">{alert.message} {render_sentences(format_explanation(alert))}
{render_examples(alert.examples)}</td></tr>""")


def _render_alerts(episodes: Sequence[Episode]) -> Markup:
    listed = heapq.nlargest(
        MAX_ROW_COUNT, episodes, key=lambda episode: (not episode.end, episode.alert.time)
    )
    note = "Those still firing, then the newest first."
    if len(episodes) > MAX_ROW_COUNT:
        note += f" {MAX_ROW_COUNT:,} of {len(episodes):,} are listed."
    headings = ("When", "Series and rule", "What happened")
    return render_table("Alerts", note, "", headings, map(_render_episode, listed))


def _render_plots(index: int, series: Series, input_episodes: Sequence[Episode]) -> Markup:
    first, last = series.estimates["time"][0].as_py(), series.last.time
    episodes = [*input_episodes, *series.related_episodes, *series.episodes][-MAX_ROW_COUNT:]
    spans = [
        AlertSpan(episode.start or first, episode.end or last, _get_rule_color(episode.alert.rule))
        for episode in episodes
    ]
    legend = join_markup(map(_render_rule, sorted({episode.alert.rule for episode in episodes})))
    figures = join_markup(
        render_html(t"<div><dt>{label}</dt><dd>{figure}</dd></div>")
        for label, figure in _format_figures(series.last).items()
    )
    return render_html(t"""<section id="series-{index}"><h2>{series.name}
<span class="quiet">in the window that ended {format_timestamp(last)}</span></h2><dl>{figures}</dl>
<p class="quiet">{"Shaded while firing: " * bool(legend)}{legend}</p>
<figure class="scroll" role="img" aria-label="Plots of {series.name}">
{Markup(render_chart(series.estimates, spans))}</figure></section>""")


def _render_body(records: pa.Table) -> Markup:
    episodes = pair_alerts(records)
    ranked = rank_series(records, episodes)
    sections = [_render_ranking(ranked)] if len(ranked) > 1 else []
    headline = Markup("No alerts.")
    if episodes:
        sections.append(_render_alerts(episodes))
        firing_count = sum(episode.end is None for episode in episodes)
        link = render_html(t'<a href="#alerts">{format_count(len(episodes), "alert")}</a>')
        headline = render_html(t"{link}, {firing_count or 'none'} still firing.")
    input_episodes = [episode for episode in episodes if episode.alert.monitor == "*"]
    sections += [
        _render_plots(index, series, input_episodes) for index, series in enumerate(ranked[:MAX_PLOT_COUNT])
    ]
    span = pc.min_max(records["time"]).as_py()
    return render_html(t"""<p>{format_count(len(records), "streamrare record")}
from {format_timestamp(span["min"])} to {format_timestamp(span["max"])}. {headline}</p>
{join_markup(sections)}""")


def write_report(series_path: Path, page_path: Path) -> None:
    """Plot the `.jsonl`, `.csv` or `.parquet` series at `series_path`, and replace `page_path` with the page.

    Raises:
        InputError: The series is empty or unreadable, `page_path` is invalid, or matplotlib is missing.
        RunError: The page cannot be written.
    """
    require_extra("plot", "matplotlib")
    check_page_path(page_path)
    if page_path.resolve() == series_path.resolve():
        raise InputError(f"{page_path} is the series itself: choose another name for the page")
    records = read_series(series_path)
    if not len(records):
        raise InputError(f"{series_path} holds no records yet")
    try:
        body = _render_body(records)
    except msgspec.ValidationError as error:
        raise InputError(f"{series_path} holds a row that is not a streamrare record: {error}") from None
    write_page(page_path, series_path.name, body)
