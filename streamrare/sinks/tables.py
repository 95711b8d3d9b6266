"""Terminal tables of estimates. Input values reach rich only as `Text`, which it does not parse as markup."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import rich
from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from streamrare.escaping import shorten_text
from streamrare.records import EstimateRecord
from streamrare.sinks.text import (
    format_against_expected,
    format_alphabet,
    format_number,
    format_probability,
    format_series_name,
)

UNLIMITED_WIDTH = 250
"""The console's width when the output is not a terminal."""
_UNCOUNTED_CAUSES = {
    "filtered": "filtered out",
    "missing": "without the field",
    "malformed": "malformed",
    "oversize": "too long",
    "late": "too late",
}


@dataclass(frozen=True, slots=True)
class TableColumn[Row]:
    heading: str
    format_cell: Callable[[Row], str]
    is_optional: bool = False


type EstimateColumn = TableColumn[EstimateRecord]

EVENTS: EstimateColumn = TableColumn("Events", lambda record: f"{record.events:,}")
DISTINCT: EstimateColumn = TableColumn("Distinct\nseen", lambda record: f"{record.distinct:,}")
ALPHABET: EstimateColumn = TableColumn("Seen + unseen\n(95% range)", format_alphabet)
NEW: EstimateColumn = TableColumn(
    "New\n(expected)", lambda record: format_against_expected(record.new_seen, record.new_expected)
)
ENTROPY: EstimateColumn = TableColumn(
    "Entropy\n(nats)", lambda record: format_number(record.entropy, ".2f"), is_optional=True
)
UNSEEN_MASS: EstimateColumn = TableColumn(
    "Chance next\nis unseen", lambda record: format_probability(record.unseen_mass), is_optional=True
)


def build_table[Row](
    heading: str, rows: Sequence[tuple[Text, Row]], columns: Sequence[TableColumn[Row]]
) -> Table:
    """Lay out named `rows`. A narrow terminal loses optional columns and the middle of names, not digits."""
    console_width = rich.get_console().width
    cells = {column: [column.format_cell(row) for _, row in rows] for column in columns}
    widths = {column: 2 + max(map(len, [*column.heading.splitlines(), *cells[column]])) for column in columns}
    name_width = max([len(heading), *(len(name) for name, _ in rows)])
    for column in reversed(columns):
        if column.is_optional and sum(widths.values()) + min(name_width, 24) > console_width:
            del widths[column]
    name_width = max(8, console_width - sum(widths.values()))
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    table.add_column(heading, no_wrap=True)
    for column in widths:
        table.add_column(column.heading, justify="right", no_wrap=column is not ALPHABET)
    for index, (name, _) in enumerate(rows):
        row_cells = (Text(cells[column][index]) for column in widths)
        table.add_row(Text(shorten_text(name.plain, name_width)), *row_cells, style=name.style)
    return table


def build_series_table(
    records: Sequence[EstimateRecord],
    max_row_count: int,
    columns: Sequence[EstimateColumn],
    get_style: Callable[[EstimateRecord], str] = lambda _: "",
) -> list[RenderableType]:
    """Return a table with one row for each of the first `records`, and a line that counts the others."""
    has_groups = any(record.group is not None for record in records)
    is_one_monitor = len({record.monitor for record in records}) == 1
    heading = "Field" if not has_groups else "Group" if is_one_monitor else "Series"
    rows = []
    for record in records[:max_row_count]:
        name = format_series_name(record.monitor, record.group)
        rows.append(
            (
                Text(
                    shorten_text(record.group, 80) if is_one_monitor and record.group else name,
                    get_style(record),
                ),
                record,
            )
        )
    parts: list[RenderableType] = [build_table(heading, rows, columns)]
    if len(records) > max_row_count:
        parts.append(Text(f"and {len(records) - max_row_count:,} more", "dim"))
    return parts


def build_warnings(records: Sequence[EstimateRecord]) -> list[Text]:
    """Return a line on uncounted lines and a line on sampling, where they apply."""
    warnings = []
    # Monitors read the same lines, so their counts do not add up. A discovered field may be optional.
    accounts = [record for record in records if record.monitor == "*"] or records
    line_counts = {
        cause: max((getattr(record, field) for record in accounts), default=0)
        for field, cause in _UNCOUNTED_CAUSES.items()
    }
    if text := ", ".join(f"{count:,} {cause}" for cause, count in line_counts.items() if count):
        warnings.append(Text(f"Lines not counted: {text}", "yellow"))
    if (rate := min((record.sampling_rate for record in records), default=1)) < 1:
        warnings.append(Text(f"At the memory cap: estimated from {100 * rate:.3g}% of the values", "yellow"))
    return warnings


def highlight_code(text: str) -> Text:
    """Return `text` with its spans in backticks coloured."""
    result = Text(text)
    result.highlight_regex(r"`[^`]*`", "cyan")
    return result


def indent_text(text: Text) -> Text:
    """Wrap `text` to the console and indent each line, without the trailing spaces of rich's `Padding`."""
    console = rich.get_console()
    lines = text.wrap(console, console.width - 2)
    for line in lines:
        line.rstrip()
    return Text("\n").join(Text("  ") + line for line in lines)
