"""The result of `compare` as text: shared by the terminal and the HTML page."""

from collections.abc import Sequence

import rich
from rich.text import Text

from streamrare.escaping import escape_controls, shorten_text
from streamrare.estimates.comparison import Comparison
from streamrare.sinks import tables
from streamrare.sinks.text import (
    format_against_expected,
    format_conditions,
    format_count,
    format_number,
    format_series_name,
    format_shape,
)

LEGEND = (
    "Growth counts standard deviations of new values above the first input's own forecast. "
    "Expected is what sampling alone would give. A small p means that the source changed."
)
_MAX_ROW_COUNT = 50
_MAX_FINDING_COUNT = 5


def _format_change(before: float | None, after: float | None, format_spec: str) -> str:
    return f"{format_number(before, format_spec)} → {format_number(after, format_spec)}"


def _format_alphabets(result: Comparison) -> str:
    return " → ".join(
        "–"
        if sample.alphabet is None
        else f"≥{sample.alphabet_low:,.0f}"
        if sample.alphabet_high is None
        else f"{sample.alphabet:,.0f}"
        for sample in (result.before, result.after)
    )


def _format_p_value(p_value: float | None) -> str:
    return "<0.001" if p_value is not None and p_value < 0.001 else format_number(p_value, ".3f")


COLUMNS: Sequence[tables.TableColumn[Comparison]] = (
    tables.TableColumn("Growth", lambda result: f"{result.growth_score:,.1f}"),
    tables.TableColumn(
        "New\n(expected)", lambda result: format_against_expected(result.new, result.new_expected)
    ),
    tables.TableColumn(
        "Vanished\n(expected)",
        lambda result: format_against_expected(result.vanished, result.vanished_expected),
    ),
    tables.TableColumn("Same\nsource p", lambda result: _format_p_value(result.p_value)),
    tables.TableColumn("Shared", lambda result: f"{result.shared:,}", is_optional=True),
    tables.TableColumn("Seen + unseen", _format_alphabets, is_optional=True),
    tables.TableColumn(
        "Entropy\n(nats)",
        lambda result: _format_change(result.before.entropy, result.after.entropy, ".2f"),
        is_optional=True,
    ),
    tables.TableColumn(
        "Divergence", lambda result: format_number(result.divergence, ".2f"), is_optional=True
    ),
)


def rank_comparisons(results: Sequence[Comparison]) -> list[Comparison]:
    """Sort `results` by growth, and those without growth by divergence."""
    return sorted(results, key=lambda result: (-round(result.growth_score, 1), -(result.divergence or 0)))


def describe_growth(result: Comparison) -> str:
    """Return the numbers and the explanation of a growing field as sentences."""
    sentences = (
        f"{format_count(result.new, 'new value')},",
        f"where the first input predicts {result.new_forecast:,.0f}.",
        format_shape(result.shape, result.shape_share),
        format_conditions(result.explanation),
    )
    return " ".join(filter(None, sentences))


def print_comparisons(results: Sequence[Comparison], before_name: str, after_name: str) -> None:
    """Print each growing field's explanation, then a table of `results` ranked by growth.

    Args:
        results: One per field, with `monitor` set.
        before_name: Names the first input, such as a path or a time range.
        after_name: Names the second input.
    """
    console, ranked = rich.get_console(), rank_comparisons(results)
    max_row_count = _MAX_ROW_COUNT
    if not console.is_terminal:
        max_row_count, console.width = len(ranked), tables.UNLIMITED_WIDTH
    console.print(Text(f"{escape_controls(before_name)} → {escape_controls(after_name)}\n", "bold"))
    growing = [result for result in ranked if result.is_growing]
    for result in growing[:_MAX_FINDING_COUNT]:
        console.print(
            Text.assemble(
                ("GROWING ", "bold red"), (format_series_name(result.monitor, result.group), "bold")
            )
        )
        body = tables.highlight_code(describe_growth(result))
        if result.examples:
            body.append(
                "\nFor example: " + ", ".join(shorten_text(value, 60) for value in result.examples), "dim"
            )
        console.print(tables.indent_text(body), end="\n\n")
    if not growing:
        console.print(Text("No field is growing.\n", "green"))
    rows = [
        (Text(format_series_name(result.monitor, result.group), "bold red" * result.is_growing), result)
        for result in ranked[:max_row_count]
    ]
    console.print(tables.build_table("Field", rows, COLUMNS))
    if len(ranked) > max_row_count:
        console.print(Text(f"and {len(ranked) - max_row_count:,} more", "dim"))
    console.print(Text(f"\n{LEGEND}", "dim"))
