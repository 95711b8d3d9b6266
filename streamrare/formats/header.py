"""Detecting the separator and the column names of a table: a header below any title, or a known log's."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass

from streamrare.stored import StoredStruct

SEPARATORS = {"csv": ",;\t|", "tsv": "\t,;|"}
MAX_TITLE_LINES = 100
_NAME = re.compile(r"[#@_$]*[^\W\d][\w .\-/()\[\]%#?]{0,60}|")
_FIELDS_DIRECTIVE = re.compile(r"#(?:fields\t|[Ff]ields:[ \t]*)(\S.*)")
_W3C_ALIASES = {
    "c-ip": "client",
    "cs-username": "user",
    "cs-method": "method",
    "cs-uri-stem": "path",
    "sc-status": "status",
    "sc-bytes": "bytes",
    "cs(referer)": "referrer",
    "cs(user-agent)": "agent",
}
_CSVLOG_START = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{3} \S+?,.*,[0-9a-f]{8}\.[0-9a-f]+,\d+,")
_CSVLOG_FIELDS = (
    *("log_time", "user_name", "database_name", "process_id", "connection_from", "session_id"),
    *("session_line_num", "command_tag", "session_start_time", "virtual_transaction_id", "transaction_id"),
    *(
        "error_severity",
        "sql_state_code",
        "message",
        "detail",
        "hint",
        "internal_query",
        "internal_query_pos",
    ),
    *(
        "context",
        "query",
        "query_pos",
        "location",
        "application_name",
        "backend_type",
        "leader_pid",
        "query_id",
    ),
)
"""The columns of PostgreSQL's csvlog. Older releases lack up to four at the end."""


class TableLayout(StoredStruct):
    """How to read the rows of a table."""

    fields: list[str]
    separator: str = ","
    header_line: bytes = b""
    """The header as written, so that a repeat of it is skipped."""
    preamble_line_count: int = 0
    """The lines up to and including the header."""
    has_directives: bool = False
    """A Zeek or W3C log: `#` starts a directive, `#Fields` names the columns, and `-` is no value."""

    @property
    def format_name(self) -> str:
        """The value of --format that reads the table."""
        return "tsv" if self.separator == "\t" or self.has_directives else "csv"

    @property
    def aliases(self) -> dict[str, str]:
        """The W3C columns, by the names that they have in an access log."""
        names = (field for field in self.fields if self.has_directives and field.lower() in _W3C_ALIASES)
        return {_W3C_ALIASES[field.lower()]: field for field in names}


@dataclass(frozen=True, slots=True)
class HeaderMatch:
    """A candidate layout, with the evidence for it."""

    layout: TableLayout
    required_count: int
    """How many of the required fields it names."""
    fit: float
    """The share of the rows below it that have as many cells."""
    has_name_cells: bool
    """Every cell has the form of a name."""
    is_certain: bool = False
    """The input declares its columns, or is a log whose columns are known."""

    def compute_rank(self) -> tuple[bool, int, bool, bool, float, int]:
        is_fitting, column_count = self.fit > 0.5, len(self.layout.fields)
        has_required = self.required_count > 0 and is_fitting
        is_table = is_fitting and column_count > 1
        return (
            has_required,
            self.required_count,
            is_table,
            is_table and self.has_name_cells,
            self.fit,
            column_count,
        )


def normalize_name(name: str) -> str:
    """Return the form in which names are compared when none matches exactly."""
    return name.strip().casefold()


def parse_fields_directive(line: bytes) -> TableLayout | None:
    """Return the layout that `line` declares, if it is Zeek's `#fields` or W3C's `#Fields:`."""
    directive = _FIELDS_DIRECTIVE.match(line.decode(errors="replace").rstrip())
    if not directive:
        return None
    separator = next((candidate for candidate in "\t ," if candidate in directive[1]), "\t")
    return TableLayout(list(filter(None, directive[1].split(separator))), separator, has_directives=True)


def detect_header(
    lines: list[bytes], format_name: str, required_fields: Collection[str]
) -> HeaderMatch | None:
    """Detect the layout of a table.

    Args:
        lines: The first lines of the input, blank ones included.
        format_name: `csv` or `tsv`, which decides a tie between separators.
        required_fields: The names that the user gave. A row that has them is preferred as the header.

    Returns:
        The likeliest layout, or None if every line is blank.
    """
    texts = [line.decode(errors="replace") for line in lines]
    if layout := next(
        filter(None, map(parse_fields_directive, lines[:MAX_TITLE_LINES])), None
    ) or _detect_csvlog(texts):
        return HeaderMatch(layout, len(required_fields), 1.0, True, is_certain=True)
    declaration = re.fullmatch(r'"?sep=([ -~\t])"?', texts[0]) if texts else None
    if declaration:
        texts[0] = ""
    names = set(map(normalize_name, required_fields))
    default, *others = list(SEPARATORS[format_name])
    present = [other for other in others if any(other in text for text in texts[:MAX_TITLE_LINES])]
    separators = [declaration[1]] if declaration else [default, *present]
    matches = filter(None, (_find_header_row(separator, texts, lines, names) for separator in separators))
    return max(matches, key=HeaderMatch.compute_rank, default=None)


def _detect_csvlog(texts: list[str]) -> TableLayout | None:
    if not any(_CSVLOG_START.match(text[:1000]) for text in texts[:MAX_TITLE_LINES]):
        return None
    first_row = max((cells for _, cells in _parse_rows(texts[:MAX_TITLE_LINES], ",")), key=len)
    column_count = len(first_row)
    # An export of the log may have a header row.
    is_known = 0 <= len(_CSVLOG_FIELDS) - column_count <= 4 and first_row[0][:1].isdigit()
    return TableLayout(list(_CSVLOG_FIELDS[:column_count])) if is_known else None


def _parse_rows(texts: list[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's last line number and its cells. A stray quote affects only its own line."""
    start = 0
    while start < len(texts):
        reader = csv.reader(texts[start:], delimiter=separator, skipinitialspace=True, strict=True)
        end = start
        with suppress(csv.Error):
            for cells in reader:
                end = start + reader.line_num
                yield end, [cell.strip() for cell in cells]
        if end < len(texts):
            yield end + 1, [cell.strip().strip('"') for cell in texts[end].split(separator)]
        start = end + 1


def _count_used_cells(cells: list[str]) -> int:
    """Return the number of `cells` without the empty ones at the end."""
    return max(index for index, cell in enumerate(cells) if cell) + 1


def _find_header_row(
    separator: str, texts: list[str], lines: list[bytes], names: set[str]
) -> HeaderMatch | None:
    rows = [(end, cells) for end, cells in _parse_rows(texts[: 2 * MAX_TITLE_LINES], separator) if any(cells)]
    widths_below = Counter((_count_used_cells(cells), len(cells)) for _, cells in rows)
    best, best_rank = None, (False, 0, False)
    for index, (end, cells) in enumerate(rows[:MAX_TITLE_LINES]):
        fields = cells[: _count_used_cells(cells)]
        widths_below[len(fields), len(cells)] -= 1
        row_count = widths_below.total()
        fitting_count = sum(
            count for (used, width), count in widths_below.items() if used <= len(fields) <= width
        )
        fit = fitting_count / row_count if row_count else float(index == 0 or len(fields) > 1)
        has_name_cells = all(map(_NAME.fullmatch, fields)) and len(set(fields) - {""}) == sum(
            map(bool, fields)
        )
        required_count = len(names.intersection(map(normalize_name, fields)))
        # A title is padded with empty cells, marked as a comment, or followed by an empty line.
        precedes_blank = index + 1 < len(rows) and not texts[end].strip(separator + " ")
        is_full = fit > 0.5 and sum(map(bool, cells)) >= max(len(cells) - 1, min(len(cells), 2))
        is_full = is_full and not cells[0].startswith("# ")
        rank = (required_count > 0 and fit > 0.5, required_count, is_full)
        if best is None or rank > best_rank:
            layout = TableLayout(fields, separator, lines[end - 1], end)
            best, best_rank = HeaderMatch(layout, required_count, fit, has_name_cells), rank
        # Rows below a plain header are data, even if one holds a required name.
        # Gaps may mean headings that span several columns, with the names in the next row.
        if (
            is_full
            and not precedes_blank
            and (required_count or all(fields[1:]) or index > 0)
            and (has_name_cells or required_count or len(cells) > 2)
        ):
            break
    return best
