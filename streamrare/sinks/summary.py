"""The result of `estimate` and `merge` on a terminal."""

from collections.abc import Mapping, Sequence

import rich
from rich.console import Group
from rich.table import Table
from rich.text import Text

from streamrare.escaping import escape_controls
from streamrare.records import EstimateRecord
from streamrare.sinks import tables
from streamrare.sinks.latest import select_value_series
from streamrare.sinks.text import format_alphabet, format_probability, format_series_name

_MAX_ROW_COUNT = 50
_COLUMNS = (tables.EVENTS, tables.DISTINCT, tables.ALPHABET, tables.UNSEEN_MASS, tables.ENTROPY)


def _describe_estimate(record: EstimateRecord) -> dict[str, str]:
    lines = {"Events": f"{record.events:,}"}
    if not record.events:
        return lines
    lines["Distinct values seen"] = f"{record.distinct:,}, of which {record.singletons:,} only once"
    bound = " (the data give no upper limit)" if record.alphabet_high is None else ""
    lines["Seen + unseen"] = format_alphabet(record) + bound
    lines["Chance next is unseen"] = format_probability(record.unseen_mass)
    if record.entropy is not None:
        lines["Entropy"] = f"{record.entropy:.3f} nats"
        if record.entropy_low is not None and record.entropy_high is not None:
            lines["Entropy"] += f" ({record.entropy_low:.3f} to {record.entropy_high:.3f})"
    for label, count in (("Rarest value", record.support_lower), ("Commonest value", record.support_upper)):
        if count:
            share = count / record.events
            lines[label] = (
                f"about {share:.1%} of events" if share > 0.1 else f"about 1 event in {1 / share:,.0f}"
            )
    return lines


def print_summary(records: Sequence[EstimateRecord], extra_lines: Mapping[str, str] = {}) -> None:
    """Print one series as a list of figures, or several as a table.

    Args:
        records: Several monitors are listed in this order, and the groups of one monitor by size.
        extra_lines: Labels and values to print below.
    """
    console = rich.get_console()
    lines, notes = dict(extra_lines), tables.build_warnings(records)
    if len(records) == 1:
        console.print(Text(format_series_name(records[0].monitor, records[0].group), "bold"))
        lines = _describe_estimate(records[0]) | lines
        if records[0].events:
            notes.append(Text("Ranges are 95% intervals.", "dim"))
    elif series := select_value_series(records):
        ranks = {monitor: rank for rank, monitor in enumerate(dict.fromkeys(one.monitor for one in series))}
        series.sort(key=lambda record: (ranks[record.monitor], -record.distinct))
        max_row_count = _MAX_ROW_COUNT
        if not console.is_terminal:
            max_row_count, console.width = len(series), tables.UNLIMITED_WIDTH
        console.print(*tables.build_series_table(series, max_row_count, _COLUMNS))
    grid = Table.grid(padding=(0, 2))
    for label, value in lines.items():
        grid.add_row(Text(escape_controls(label), "cyan"), Text(escape_controls(value)))
    console.print(Group(grid, *notes))
