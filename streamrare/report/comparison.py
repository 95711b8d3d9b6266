"""The result of `compare` as one HTML page."""

from collections.abc import Sequence
from pathlib import Path

from streamrare.estimates.comparison import Comparison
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
from streamrare.sinks.comparison import COLUMNS, LEGEND, describe_growth, rank_comparisons
from streamrare.sinks.text import format_count, format_series_name


def _render_finding(result: Comparison) -> Markup:
    name = format_series_name(result.monitor, result.group)
    return render_html(t"""<tr><td class="words firing">{name}</td>
<td class="words">{render_sentences(describe_growth(result))}{render_examples(result.examples)}</td></tr>""")


def _render_row(result: Comparison) -> Markup:
    name, style = format_series_name(result.monitor, result.group), "words" + " firing" * result.is_growing
    counts = {"vanished": result.vanished, "shared": result.shared, "new": result.new}
    bar = join_markup(
        render_html(t'<i class="{kind}" style="flex: {count}"></i>') for kind, count in counts.items()
    )
    cells = join_markup(render_html(t"<td>{column.format_cell(result)}</td>") for column in COLUMNS)
    return render_html(
        t'<tr><td class="{style}">{name}</td><td><div class="bar">{bar}</div></td>{cells}</tr>'
    )


def write_comparison_page(
    results: Sequence[Comparison], before_name: str, after_name: str, path: Path
) -> None:
    """Replace `path` with a page of what `print_comparisons` prints for the same arguments.

    Raises:
        InputError: `path` does not end in `.html`, or its directory does not exist.
        RunError: It cannot be written.
    """
    check_page_path(path)
    ranked = rank_comparisons(results)
    growing = [result for result in ranked if result.is_growing]
    sections = [
        render_html(
            t"<p>{format_count(len(ranked), 'field')} compared, {len(growing) or 'none'} growing.</p>"
        )
    ]
    if growing:
        sections.append(
            render_table("Growing", "", "", ("Field", "What happened"), map(_render_finding, growing))
        )
    headings = ["Field", "Values", *(column.heading.replace("\n", " ") for column in COLUMNS)]
    note = f"{LEGEND} The bar shows the vanished (grey), shared (blue) and new (orange) values."
    sections.append(render_table("Fields", note, "numbers tall", headings, map(_render_row, ranked)))
    write_page(path, f"{before_name} → {after_name}", join_markup(sections))
