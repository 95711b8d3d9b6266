"""The layers that can surround a payload."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from streamrare.formats import signatures
from streamrare.formats.columns import gather_spans
from streamrare.formats.containers import unwrap_cri, unwrap_docker
from streamrare.formats.kernels import application, syslog
from streamrare.formats.kernels.envelopes import scan_prefix
from streamrare.formats.kernels.spans import to_byte_array
from streamrare.formats.lines import Lines
from streamrare.formats.state import HeldText
from streamrare.formats.syslog import LastMessages, unwrap_syslog


class EnvelopeKind(Enum):
    RUNTIME = auto()
    """A container runtime's. The field `line` is the text inside it."""
    PREFIX = auto()
    """A tool's. Plain text can resemble one, so it counts only before a format that has fields."""
    HEADER = auto()
    """A logger's. It is a format by itself, and each message may have a payload."""


@dataclass(slots=True)
class EnvelopeState:
    """What the envelopes of one partition carry from chunk to chunk."""

    held: HeldText = field(default_factory=HeldText)
    last_messages: LastMessages = field(default_factory=LastMessages)


@dataclass(frozen=True, slots=True)
class Envelope:
    kind: EnvelopeKind
    signature: str
    """A regular expression that matches the beginning of a typical line."""
    fields: tuple[str, ...]
    unwrap_lines: Callable[[Lines, EnvelopeState], None]
    """Narrows the lines to what they wrap, and stores the fields as `envelope.field`."""


def _define_prefix(
    name: str, template: str, signature: str, kind: EnvelopeKind = EnvelopeKind.PREFIX
) -> dict[str, Envelope]:
    """Return the entry of a prefix whose `template` has a `{field}` or a `{}` for each word."""
    parts = re.split(r"\{(\w*)\}", template)
    literals, words = to_byte_array("".join(parts[::2]).encode()), parts[1::2]
    offsets = np.cumsum([0, *map(len, parts[::2])])

    def unwrap_prefix(lines: Lines, state: EnvelopeState) -> None:
        values = lines.allocate_spans(len(words))
        scan_prefix(lines.data, lines.spans, literals, offsets, values)
        for word, spans in zip(words, values, strict=True):
            if word:
                lines.columns[f"{name}.{word}"] = gather_spans(lines.data, spans)

    return {name: Envelope(kind, signature, tuple(filter(None, words)), unwrap_prefix)}


def _define_time_header(name: str, signature: str, kind: EnvelopeKind) -> dict[str, Envelope]:
    is_time_only = kind == EnvelopeKind.PREFIX
    names = application.FIELDS[:1] if is_time_only else application.FIELDS

    def unwrap_header(lines: Lines, state: EnvelopeState) -> None:
        values = lines.allocate_spans(len(application.FIELDS))
        application.scan_application(lines.data, lines.spans, lines.statuses, values, is_time_only)
        lines.field_spans |= {f"{name}.{field}": spans for field, spans in zip(names, values, strict=False)}

    return {name: Envelope(kind, signature, names, unwrap_header)}


DISTINCT_PREFIXES = ("grep-numbers", "grep", "line-numbers", "python", "kubectl")
"""They take precedence over a payload format, whose first column could absorb them."""
GENERIC_PREFIXES = ("word", "2-words", "3-words", "4-words")
"""They match almost any line, so they count only directly before JSON, a log format or a header."""

# Of several that match most lines, the first is selected.
ENVELOPES = {
    "docker": Envelope(
        EnvelopeKind.RUNTIME,
        signatures.DOCKER,
        ("time", "stream"),
        lambda lines, state: unwrap_docker(lines, state.held),
    ),
    "cri": Envelope(
        EnvelopeKind.RUNTIME,
        signatures.CRI,
        ("time", "stream"),
        lambda lines, state: unwrap_cri(lines, state.held),
    ),
    **_define_prefix(
        "compose-timestamps", "{container} | {time} ", signatures.COMPOSE_WITH_TIME, EnvelopeKind.RUNTIME
    ),
    **_define_prefix("compose", "{container} | ", signatures.COMPOSE, EnvelopeKind.RUNTIME),
    **_define_prefix("grep-numbers", "{file}:{}:", signatures.GREP_WITH_NUMBER),
    **_define_prefix("grep", "{file}:", signatures.GREP),
    **_define_prefix("line-numbers", "{}:", signatures.LINE_NUMBER),
    **_define_prefix("python", "{level}:{logger}:", signatures.PYTHON_LOGGER),
    **_define_prefix("kubectl", "[pod/{pod}/{container}] ", signatures.KUBECTL),
    **_define_prefix("stern", "{pod} {container} ", signatures.STERN),
    **_define_prefix("stern-namespaces", "{namespace} {pod} {container} ", signatures.STERN_WITH_NAMESPACE),
    "syslog": Envelope(
        EnvelopeKind.HEADER,
        signatures.SYSLOG,
        syslog.FIELDS,
        lambda lines, state: unwrap_syslog(lines, state.last_messages),
    ),
    **_define_time_header("timestamp", signatures.TIMESTAMP, EnvelopeKind.PREFIX),
    **_define_time_header("application", signatures.APPLICATION, EnvelopeKind.HEADER),
}
for _index, _name in enumerate(GENERIC_PREFIXES):
    ENVELOPES |= _define_prefix(
        _name, "{prefix} " + "{} " * _index, signatures.WORD * (_index + 1) + signatures.AFTER_WORDS
    )
