"""The options and selections of an input, validated before any of it is read."""

from collections.abc import Sequence

from streamrare.errors import InputError
from streamrare.escaping import escape_for_message
from streamrare.formats.batch import TEMPLATE_FIELD, InputOptions, Selection
from streamrare.formats.header import normalize_name
from streamrare.formats.log_formats import compile_log_format
from streamrare.formats.parsers import LINE_FORMATS, PayloadParsers
from streamrare.formats.projection import Projector, compile_pattern
from streamrare.formats.timestamps import parse_date_order, parse_timezone

TABLE_FORMATS = ("parquet", "arrow")
FORMAT_NAMES = (*LINE_FORMATS, *TABLE_FORMATS, "fingerprint")
ORIGIN_FIELDS = ("file", "namespace", "pod", "container")
_ALIASES = {
    "w3c": "csv",
    "json": "jsonl",
    "ndjson": "jsonl",
    "text": "lines",
    "combined": "access",
    "feather": "arrow",
}


def normalize_format_name(name: str | None) -> str | None:
    """Return the canonical spelling of the value of `--format`.

    Raises:
        InputError: If `name` is no format.
    """
    if name is None:
        return None
    canonical_name = _ALIASES.get(normalize_name(name), normalize_name(name))
    if canonical_name not in FORMAT_NAMES:
        raise InputError(f"Unknown format {escape_for_message(name)}: choose from {', '.join(FORMAT_NAMES)}")
    return canonical_name


class DecodePlan:
    """What all the monitors of one input need from it.

    Raises:
        InputError: If an option, a filter or a pattern is invalid.
    """

    def __init__(self, options: InputOptions, selections: Sequence[Selection]) -> None:
        self.options = options
        self.format = normalize_format_name(options.format)
        log_format = compile_log_format(options.log_format) if options.log_format else None
        if log_format and self.format not in (None, "access"):
            raise InputError(f"--log-format describes the lines itself: leave out --format {self.format}")
        self.format = log_format.name if log_format else self.format
        self.parsers = PayloadParsers(log_format)
        self.timezone = parse_timezone(options.timezone)
        self.is_day_first = parse_date_order(options.date_order)
        self.time_field = options.time_field if options.timed else None
        self.projectors = projectors = [Projector(selection, options) for selection in selections]
        patterns = [pattern for projector in projectors for pattern in projector.patterns]
        patterns += [compile_pattern(options.pattern)] if options.pattern else []
        self.patterns = list(dict.fromkeys(patterns))
        if self.format == "regex" and not all(projector.patterns for projector in projectors):
            raise InputError("The regex format needs --pattern, with named groups like (?P<user>\\w+)")

        self.uses_format_fields = any(not p.symbol_names and not p.patterns for p in projectors)
        """Whether the format determines the symbols of some monitor."""
        self.selects_all_fields = any(projector.selects_all_fields for projector in projectors)
        self.is_ascii = repr([selections, options.pattern, options.time_field, options.count_field]).isascii()
        """Whether the names and values to find are the same bytes in any ASCII-based encoding."""
        names = [
            name for p in projectors for name in (*p.symbol_names, *p.group_names, *p.list_filter_names())
        ]
        names += filter(None, (self.time_field, options.count_field))
        groups = (normalize_name(group) for pattern in self.patterns for group in pattern.groups)
        derived_names = {"line", TEMPLATE_FIELD, *ORIGIN_FIELDS, *groups}
        self.required_fields = [
            name for name in dict.fromkeys(names) if normalize_name(name) not in derived_names
        ]
        """The names that only the format can supply."""
