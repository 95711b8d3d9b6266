"""JSON that is not one object per line, converted to JSON lines in bounded memory.

An export is a sequence of objects, at the top level or in arrays, with any white space. The objects are the
records, or wrappers such as CloudTrail's `{"Records": [...]}` that a path of keys leads through.
"""

import re
from collections import Counter

import msgspec
import numpy as np

from streamrare.formats import otlp
from streamrare.formats.kernels.json_stream import CURSOR_FIELDS, DEPTH, copy_json_values
from streamrare.formats.kernels.spans import to_byte_array
from streamrare.sources.partition import MAX_LINE_BYTES
from streamrare.stored import StoredStruct

_BATCH_PATHS = (["logevents"], *otlp.RECORD_PATHS)
"""An object that has one of these is a wrapper. So is one whose first key is `Records`."""
_DOCUMENT_KEYS = {
    "data",
    "entries",
    "events",
    "hits",
    "items",
    "logs",
    "messages",
    "records",
    "results",
    "rows",
    "value",
}
"""A record may have such a list too, so these keys make a wrapper only of a file's sole object."""
_MALFORMED_LINE = b"?\n"

_STRING = rb'"(?:[^"\\\n]++|\\.)*+"'
_PREAMBLE = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s*+(?:#|//|```).*\n)*\s*")
_STRUCTURE = re.compile(rb'(%b)\s*:|%b|[{}]|".*' % (_STRING, _STRING))
_MULTI_LINE = re.compile(rb'\{\s*\n\s*"|\{[^\n]*[,\[{]\s*\n(?:[ \t]+"|\s*\{)')
_CONCATENATION = re.compile(rb'\}\{"[\w@]')
_API_RESPONSE = re.compile(rb'\{"(@odata\.context|took)":')
"""Microsoft Graph's and Elasticsearch's."""
_SEPARATORS = re.compile(rb"(?:[\s,\[\]]|\xef\xbb\xbf)*+")
_MEMBER = re.compile(rb"(%b)\s*+:\s*+(?:(?=[\[{])|(?:%b|[^\s,\]}\"]++)(?=[\s,\]}]))" % (_STRING, _STRING))
_MEMBER_PREFIX = re.compile(
    rb'(?:%b\s*+(?::\s*+(?:%b|[^\s,\]}"]*+))?)?(?:"(?:[^"\\\n]++|\\.)*+\\?)?' % (_STRING, _STRING)
)
_OTHER_TEXT = re.compile(rb"(?:%b|[^\n{}\]\"]|\"(?=.*\n))++|[}\]]" % _STRING)


class JsonExportState(StoredStruct):
    """Where the conversion of one partition stands."""

    record_path: list[str] = msgspec.field(default_factory=list)
    """The normalized keys that lead through the wrappers to the records."""
    contexts: list[bytes] = msgspec.field(default_factory=list)
    """For each open wrapper, the JSON members that its records inherit."""
    has_record_key: bool = False
    """The open top-level wrapper has had the first key of `record_path`."""
    cursor: list[int] = msgspec.field(default_factory=lambda: [0] * len(CURSOR_FIELDS))
    member_key: str | None = None
    """The key of the wrapper's member that `cursor` is in, or None in a record."""
    pending: bytes = b""
    """The unfinished value or, outside one, the unfinished token."""
    is_oversize: bool = False


def _normalize_key(quoted_key: bytes) -> str:
    return quoted_key[1:-1].decode(errors="replace").lower().replace("_", "")


def detect_json_export(head: bytes) -> JsonExportState | None:
    """Return the initial state for `split_json_export`, or None if `head` starts JSON lines or no JSON.

    Args:
        head: The first bytes of the input, in UTF-8.
    """
    head = head[_match_length(_PREAMBLE, head, 0) :]
    if not re.match(rb'(\[\s*)?\{\s*"', head):
        return None
    # Of the first object: where it ends, and the sizes and the number of the objects under each path of keys.
    keys: list[str] = []
    starts: list[int] = []
    sizes, counts = Counter[tuple[str, ...]](), Counter[tuple[str, ...]]()
    end = len(head)
    for token in _STRUCTURE.finditer(head):
        if token[1]:
            keys[-1] = _normalize_key(token[1])
        elif token[0] == b"{":
            counts[tuple(keys[:4])] += 1
            keys.append("")
            starts.append(token.start())
        elif token[0] == b"}":
            keys.pop()
            sizes[tuple(keys[:4])] += token.end() - starts.pop()
            if not keys:
                end = token.end()
                break
    first_key = re.match(rb'\[?\s*\{\s*"(\w*)"\s*:\s*(?:\[\s*[{\]]|\{)', head)
    first_path = (_normalize_key(b'"%b"' % first_key[1]),) if first_key else ()
    for path in _BATCH_PATHS:
        if (path[0],) in counts or first_path == (path[0],):
            return JsonExportState(path.copy())
    if re.match(rb'\[?\s*\{\s*"[Rr]ecords"\s*:\s*\[\s*[{\]]', head):
        return JsonExportState(["records"])
    is_multi_line = b"\n" in head[:end] and bool(_MULTI_LINE.match(head))
    if head.startswith(b"{") and not head[end:].strip():
        is_json_line = b"\n" in head and not is_multi_line and not _API_RESPONSE.match(head)
        for key_path, size in sizes.most_common():
            is_list = key_path and counts[key_path] > 1 and 2 * size > end and key_path[-1] in _DOCUMENT_KEYS
            if is_list and len(key_path) < 4 and (not is_json_line or key_path[:1] == first_path):
                return JsonExportState(list(key_path))
    is_export = head.startswith(b"[") or is_multi_line or re.match(rb"[ \t]*[,{]", head[end:])
    # A few joined lines are damage, not an export.
    is_concatenated = 10 * len(_CONCATENATION.findall(head)) > max(head.count(b"\n"), 10)
    return JsonExportState() if is_export or is_concatenated else None


def _match_length(pattern: re.Pattern[bytes], data: bytes, index: int) -> int:
    match = pattern.match(data, index)
    return match.end() - index if match else 0


def split_json_export(
    data: bytes | memoryview, state: JsonExportState, is_last: bool = False
) -> tuple[bytes, int]:
    """Convert the next part of an export to JSON lines.

    Args:
        data: The bytes that follow those of the previous call. They may end anywhere.
        state: From `detect_json_export`. It is updated in place.
        is_last: Nothing follows, so an unfinished record becomes a malformed line.

    Returns:
        The lines, and the number of records that were dropped for exceeding MAX_LINE_BYTES.
    """
    splitter = _Splitter(state, data, is_last)
    return splitter.split_records(), splitter.oversize_count


class _Splitter:
    """One call of `split_json_export`. Python reads the wrappers, and a kernel every other container."""

    def __init__(self, state: JsonExportState, data: bytes | memoryview, is_last: bool) -> None:
        self._state, self._is_last = state, is_last
        self._data = bytes(data)
        if not state.cursor[DEPTH]:
            self._data, state.pending = state.pending + self._data + b"\n" * is_last, b""
        self._cursor = np.array(state.cursor, np.int64)
        self._buffer = np.empty(2 * len(self._data) + 1, np.uint8)
        self._lines: list[bytes] = []
        self.oversize_count = 0

    def split_records(self) -> bytes:
        state, data, index = self._state, self._data, 0
        while index < len(data):
            if not self._cursor[DEPTH]:
                state.member_key = None
                index += _match_length(_SEPARATORS, data, index)
            is_record = data.startswith(b"{", index) and len(state.contexts) == len(state.record_path)
            index = self._read_values(index) if self._cursor[DEPTH] or is_record else self._read_token(index)
        if self._is_last and self._cursor[DEPTH]:
            self._cursor[:] = 0
            self._finish_values(b"\n")
        if len(state.pending) > MAX_LINE_BYTES:
            state.pending, state.is_oversize = b"", bool(self._cursor[DEPTH])
            self.oversize_count += not state.is_oversize
        state.cursor = self._cursor.tolist()
        return b"".join(self._lines)

    def _read_token(self, index: int) -> int:
        """Read a brace or a member of a wrapper, or text that is no record, and return the index after it."""
        state, data, contexts = self._state, self._data, self._state.contexts
        if data.startswith(b"{", index):
            state.has_record_key &= bool(contexts)
            contexts.append(b"")
            return index + 1
        if contexts and data.startswith(b"}", index):
            contexts.pop()
            if not contexts and not state.has_record_key:
                self._lines.append(_MALFORMED_LINE)
            return index + 1
        if contexts and (member := _MEMBER.match(data, index)):
            key = _normalize_key(member[1])
            if key == state.record_path[len(contexts) - 1]:
                state.has_record_key = True
            elif data.startswith((b"{", b"["), member.end()):
                if key.startswith("instrumentationlibrary"):  # OTLP before 0.15 has its records there
                    self._lines.append(_MALFORMED_LINE)
                state.member_key = key
                return self._read_values(member.end())
            return member.end()
        end = index + _match_length(_OTHER_TEXT, data, index)
        is_unfinished = end in (index, len(data)) or data.startswith(b'"', end)
        if is_unfinished or (contexts and not self._is_last and _MEMBER_PREFIX.fullmatch(data, index)):
            state.pending = data[index:]
            return len(data)
        self._lines.append(_MALFORMED_LINE)
        return end

    def _read_values(self, index: int) -> int:
        state = self._state
        is_member = state.member_key is not None
        index, size = copy_json_values(
            to_byte_array(self._data), index, self._cursor, is_member, self._buffer
        )
        text = self._buffer[:size].tobytes()
        finished_size = text.rfind(b"\n") + 1
        if finished_size:
            self._finish_values(text[:finished_size])
        if not state.is_oversize and state.member_key in (None, *otlp.CONTEXT_KEYS):
            state.pending += text[finished_size:]
        return index

    def _finish_values(self, text: bytes) -> None:
        """Emit the lines `text`, the first of which continues the pending value."""
        state, is_otlp = self._state, self._state.record_path in otlp.RECORD_PATHS
        first_size = text.index(b"\n") + 1
        if state.is_oversize or len(state.pending) + first_size > MAX_LINE_BYTES:
            self.oversize_count += state.member_key is None
            text = text[first_size:]
        else:
            text = state.pending + text
        state.pending, state.is_oversize = b"", False
        if state.member_key is None and is_otlp:
            self._lines += (otlp.flatten_record(line, state.contexts) for line in text.split(b"\n")[:-1])
        elif state.member_key is None:
            self._lines.append(text)
        elif is_otlp and state.member_key in otlp.CONTEXT_KEYS:
            state.contexts[-1] = otlp.flatten_context(state.member_key, text)
