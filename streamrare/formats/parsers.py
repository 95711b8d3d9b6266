"""The registry of payload formats: those that a whole line or a message can be in."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from streamrare.arrow_text import Columns, coalesce_columns
from streamrare.formats.kernels.envelopes import narrow_to_objects
from streamrare.formats.kernels.spans import NO_ROW, Bytes
from streamrare.formats.keyed import KEYS, scan_json, scan_pairs
from streamrare.formats.lines import Lines
from streamrare.formats.log_formats import LOG_FORMATS, LogFormat

type Scanner = Callable[[Lines, Sequence[str], bool], Columns]
"""Returns the named columns and, if the flag is set, all others. It marks the lines that it rejects."""

KEYED_SCANNERS: dict[str, Scanner] = {"jsonl": scan_json, "logfmt": scan_pairs}
PLAIN_FORMATS, DELIMITED_FORMATS, HEADER_FORMATS = (
    ("lines", "regex"),
    ("csv", "tsv"),
    ("syslog", "application"),
)
LINE_FORMATS = (*KEYED_SCANNERS, *HEADER_FORMATS, *LOG_FORMATS, *DELIMITED_FORMATS, *PLAIN_FORMATS)


class PayloadParsers:
    """The built-in payload formats, and the one from `--log-format`."""

    def __init__(self, custom_format: LogFormat | None) -> None:
        self.log_formats = LOG_FORMATS | ({custom_format.name: custom_format} if custom_format else {})

    def get_scanner(self, name: str) -> Scanner:
        return KEYED_SCANNERS.get(name) or self.log_formats[name].scan_lines

    def scan_messages(
        self, messages: Lines, payloads: Sequence[str], names: Sequence[str], all_fields: bool
    ) -> Columns:
        """Decode each message in the first format that accepts it. One that none accepts has no values.

        Args:
            messages: The messages, whose statuses stay unchanged.
            payloads: The formats detected in the first messages.
            names: The columns to return. They are also searched in the formats that later messages may have.
            all_fields: Whether to add every other field of `payloads`.
        """
        if not names and not all_fields:
            return {}
        statuses = messages.statuses.copy()
        statuses[messages.spans[:, 0] == messages.spans[:, 1]] = NO_ROW
        value_names = [name for name in dict.fromkeys(names) if name != KEYS]
        formats = [*payloads, *self._list_undetected_formats(messages, statuses, value_names)]
        keyed_payload = next((payload for payload in payloads if payload in KEYED_SCANNERS), None)
        columns: Columns = {}
        # Pairs come last, since a message in any other format may contain some.
        for name in sorted(dict.fromkeys(formats), key=lambda name: name == "logfmt"):
            requested = [*value_names, KEYS] if name == keyed_payload and KEYS in names else value_names
            if (log_format := self.log_formats.get(name)) and not log_format.has_pairs:
                requested = [n for n in requested if n in log_format.fields or n in log_format.aliases]
            lines = replace(messages, statuses=statuses.copy())
            scanned = self.get_scanner(name)(lines, requested, all_fields and name in payloads)
            for field, column in scanned.items():
                columns[field] = coalesce_columns(columns[field], column) if field in columns else column
            statuses[lines.statuses == 0] = NO_ROW
            if statuses.all() and columns.keys() >= set(names):
                break
        objects = messages.copy()
        narrow_to_objects(objects.data, objects.spans, objects.statuses)
        if value_names and not objects.statuses.all():
            scanned = scan_json(objects, value_names)
            columns |= {name: coalesce_columns(columns[name], scanned[name]) for name in value_names}
        return columns

    def _list_undetected_formats(self, messages: Lines, statuses: Bytes, names: list[str]) -> list[str]:
        """Return the formats that may supply `names`, since a syslog mixes the messages of many programs."""
        if not names:
            return []
        first_bytes = messages.data[messages.spans[statuses == 0, 0]]
        formats = ["jsonl"] if (first_bytes == ord("{")).any() else []
        formats += [name for name in ("haproxy", "access") if set(names) & set(LOG_FORMATS[name].fields)]
        return [*formats, "logfmt"]
