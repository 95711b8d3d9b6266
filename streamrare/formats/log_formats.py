"""Logs with a fixed layout: the built-in formats, --log-format, and their detection."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np

from streamrare.arrow_text import Columns, coalesce_columns
from streamrare.formats.columns import gather_spans
from streamrare.formats.format_strings import (
    Token,
    Variable,
    compile_tokens,
    parse_format_string,
    tokenize_nginx_format,
)
from streamrare.formats.kernels import field_scanner as scanner
from streamrare.formats.kernels.http import REQUEST_FIELDS, split_requests
from streamrare.formats.kernels.spans import Spans
from streamrare.formats.keyed import scan_pairs
from streamrare.formats.lines import Lines
from streamrare.formats.log_format_table import (
    ABSOLUTE_URL_FORMATS,
    ACCESS_FIELDS,
    FORMAT_TABLE,
    PADDING,
    PAIRS,
    VARIABLES,
    Part,
)
from streamrare.formats.scanner_program import Instruction, Program, build_choice

MAX_RETRIES = 100
"""A line that fails this many times to match a part of its format is malformed."""
_PLAUSIBLE_VALUES = {
    "client": re.compile(rb"(?!\d{4}-\d\d-\d\d)[\w.*+=-]+|(?=.*::|(\w*:){7})[\dA-Fa-fx*:.]+(%\w+)?"),
    "time": re.compile(rb"\d{10}[\d.]*|(?!.*\] ).*\d\d[:.]?\d\d.*"),
    "status": re.compile(rb"\d{3}|0|-1"),
    "host": re.compile(rb"(?!\d{3}\Z).*"),
    "bytes": re.compile(rb"\d+"),
    "referrer": re.compile(rb"([A-Za-z][\w+.-]*:|/).*"),
    "agent": re.compile(rb"(?!https?://\S*\Z|[\d.,: ]+\Z|([a-z\d-]+\.){2,}[a-z]+\Z).*"),
}
_IDENTIFYING_FIELDS = ("client", "time", "status", "host")
_NAME_BEFORE_ADDRESS = re.compile(
    rb'[^\s":]*[^\s\d":.,][^\s":]* [^"\[]*(?<= )(\d+(\.\d+){3}|\w*:\w*:[\w:.]+)[ ,:]'
)
_MIN_JUDGED_VALUES = 3
_QUOTED_REQUEST = re.compile(rb'(?<![=:])(?<!: )"[A-Z]{3,7} \S+ HTTP/\d[.\d]*"')


def _compile_part(
    part: Part, captures: Collection[str] | None = None, is_last: bool = False
) -> list[Instruction]:
    """Compile a built-in part. At the end of a format, omit an optional part with none of `captures`."""
    if part == PADDING:
        return [Instruction(scanner.GREEDY, byte_class=frozenset(b" "))]
    if isinstance(part, str):
        return compile_tokens(tokenize_nginx_format(part, VARIABLES))
    instructions: list[Instruction] = []
    if isinstance(part, list):
        for element in reversed(part):
            instructions = _compile_part(element, captures, is_last and not instructions) + instructions
        return instructions
    instructions = build_choice([_compile_part(alternative, captures, is_last) for alternative in part])
    is_unused = captures is not None and not any(step.name in captures for step in instructions)
    return [] if is_last and part[-1] == "" and is_unused else instructions


class LogFormat:
    """A line layout that the field scanner reads. It holds no state of an input, so threads may share it.

    Attributes:
        name: The value of --format, or `log-format` for one from --log-format.
    """

    def __init__(self, name: str, tokens: list[Token] | None = None) -> None:
        self.name, self._tokens = name, tokens
        self._get_program = lru_cache(64)(self._build_program)

    def _compile_instructions(self, captures: Collection[str] | None) -> list[Instruction]:
        if self._tokens is None:
            return _compile_part(FORMAT_TABLE[self.name], captures, is_last=True)
        # Text may follow a closing delimiter. A last variable must reach the end, or columns could shift.
        ending = [Instruction(scanner.END)] if isinstance(self._tokens[-1], Variable) else []
        return compile_tokens(self._tokens) + ending

    def _build_program(self, captures: tuple[str, ...]) -> Program:
        return Program(self._compile_instructions(captures), captures)

    @cached_property
    def _sources(self) -> dict[str, str]:
        """The capture that each field is, or is split from."""
        captures = [step.name for step in self._compile_instructions(None) if step.name]
        parts = {"request": REQUEST_FIELDS, "url": ("path", "url")}
        sources = {field: capture for capture in captures for field in parts.get(capture, (capture,))}
        return sources | {capture: capture for capture in captures if capture != "request"}

    @cached_property
    def fields(self) -> tuple[str, ...]:
        """The names of the fields, in the order of the line."""
        return ACCESS_FIELDS if self.name == "access" else tuple(self._sources)

    @cached_property
    def aliases(self) -> dict[str, str]:
        """Fields by the name of their variable in --log-format, such as `remote_addr`."""
        variables = [token for token in self._tokens or () if isinstance(token, Variable)]
        return {v.alias: v.name for v in variables if v.alias and v.name and v.alias not in self.fields}

    @property
    def default_field(self) -> str | None:
        """The symbol where the user names no field."""
        names = ("message",) if self.name == "nginx-error" else ("client", "forwarded_for")
        return next((name for name in names if name in self.fields), None)

    @property
    def has_pairs(self) -> bool:
        """Whether lines may have more than `fields`: trailing key=value pairs, or a variation's columns."""
        return PAIRS in self._sources

    def scan_lines(self, lines: Lines, names: Sequence[str], all_fields: bool = False) -> Columns:
        """Decode `lines`, and mark those that do not match as malformed.

        Args:
            lines: The lines. Those with a status are skipped.
            names: Fields, aliases, or keys of trailing pairs. Each gets a column.
            all_fields: Add a column for every other field and trailing pair that has a value.

        Returns:
            Binary columns by name. An empty value and `-` are null.
        """
        fields = {
            name: self.aliases.get(name, name) for name in (*names, *(self._sources if all_fields else ()))
        }
        sources = {field: self._sources.get(field, field) for field in fields.values()}
        keys = [name for name in names if self.has_pairs and name not in self.fields]
        captures = {*sources.values(), *([PAIRS] if keys else [])}
        spans = self._get_program(tuple(sorted(captures))).match_spans(
            lines.data, lines.spans, lines.statuses, MAX_RETRIES
        )
        for capture in {source for field, source in sources.items() if source != field}:
            parts = self._split_requests(lines, spans[capture], has_method=capture == "request")
            spans |= {field: parts[field] for field, source in sources.items() if source == capture != field}
        columns = {
            name: gather_spans(lines.data, spans[field]) for name, field in fields.items() if name != PAIRS
        }
        if PAIRS in spans and spans[PAIRS].any():
            rest = replace(lines, spans=spans[PAIRS], statuses=lines.statuses.copy())
            for key, column in scan_pairs(rest, keys, all_fields).items():
                if key not in self.fields:
                    has_values = key in columns and columns[key].null_count < len(column)
                    columns[key] = coalesce_columns(columns[key], column) if has_values else column
        return {
            name: column
            for name, column in columns.items()
            if name in names or column.null_count < len(column)
        }

    def _split_requests(self, lines: Lines, requests: Spans, has_method: bool) -> dict[str, Spans]:
        values = np.zeros((len(REQUEST_FIELDS), len(requests), 3), np.int32)
        split_requests(lines.data, requests, has_method, self.name in ABSOLUTE_URL_FORMATS, values)
        return dict(zip(REQUEST_FIELDS, values, strict=True))

    def _check_values(
        self, lines: Lines, names: Sequence[str]
    ) -> tuple[set[int], dict[str, dict[int, bool]]]:
        """Return the rows that match and, by field and row, whether each value has the expected form."""
        lines = replace(lines, statuses=lines.statuses.copy())
        spans = self._get_program(tuple(names)).match_spans(
            lines.data, lines.spans, lines.statuses, MAX_RETRIES
        )
        text = lines.data.data
        if self.name == "access" and "client" in spans:
            # A name is the client only if no address follows it before the time or the request.
            starts, ends = spans["client"][:, 0].tolist(), lines.spans[:, 1].tolist()
            for row in np.flatnonzero(spans["client"][:, 1]).tolist():
                lines.statuses[row] |= bool(_NAME_BEFORE_ADDRESS.match(text[starts[row] : ends[row]][:300]))
        return set(np.flatnonzero(lines.statuses == 0).tolist()), {
            name: {
                row: bool(_PLAUSIBLE_VALUES[name].fullmatch(text[start:end]))
                for row, (start, end, _) in enumerate(spans[name].tolist())
                if end
            }
            for name in names
        }

    def count_plausible(self, lines: Lines) -> int:
        """Return how many of the sample `lines` match, with a plausible client, time and status."""
        rows, checks = self._check_values(lines, _IDENTIFYING_FIELDS)
        return sum(all(results.get(row, True) for results in checks.values()) for row in rows)

    def list_implausible_fields(self, lines: Lines) -> list[str]:
        """Return the fields that hold other columns in the sample `lines`, which needs --log-format."""
        if self.name != "access":
            return []
        min_count = max(_MIN_JUDGED_VALUES, len(lines.spans) / 2)
        fields = {
            field: None
            for name, results in self._check_values(lines, ("bytes", "referrer", "agent"))[1].items()
            if len(results) >= min_count and 5 * sum(results.values()) < len(results)
            for field in (("bytes",) if name == "bytes" else ("referrer", "agent", "forwarded_for"))
        }
        return list(fields)


LOG_FORMATS = {name: LogFormat(name) for name in FORMAT_TABLE}


@lru_cache(16)
def compile_log_format(text: str) -> LogFormat:
    """Compile the value of --log-format.

    Args:
        text: An nginx or Apache format string as it is in the server's configuration, or a built-in name.

    Returns:
        The format.

    Raises:
        InputError: `text` is not a format string.
    """
    name = "access" if text in ("common", "combined", "vhost_combined") else text
    return LOG_FORMATS.get(name) or LogFormat("log-format", parse_format_string(text))


def detect_log_format(lines: Lines) -> tuple[LogFormat, int] | None:
    """Return the built-in format that reads most of the sample `lines`, and their count; or None."""
    counts = {name: log_format.count_plausible(lines) for name, log_format in LOG_FORMATS.items()}
    if counts["access"]:  # a container writes both of nginx's logs to one stream
        counts["access"] += counts.pop("nginx-error")
    best_name = max(counts, key=counts.__getitem__)
    return (LOG_FORMATS[best_name], counts[best_name]) if counts[best_name] else None


def resembles_access_log(lines: Lines) -> bool:
    """Return whether most of the sample `lines` have a quoted HTTP request that is not the value of a key."""
    spans = lines.spans[lines.statuses == 0].tolist()
    return 2 * sum(bool(_QUOTED_REQUEST.search(lines.data.data[start:end])) for start, end, _ in spans) > len(
        spans
    )
