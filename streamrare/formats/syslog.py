"""The syslog header, with the two notations for a repeated message."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamrare.arrow_text import view_numbers
from streamrare.formats.batch import RowStatus
from streamrare.formats.columns import gather_spans
from streamrare.formats.kernels.spans import Bytes, Spans
from streamrare.formats.kernels.syslog import FIELDS, HOST, MESSAGE, PROGRAM, scan_syslog
from streamrare.formats.lines import Lines

MAX_REPEATED_BYTES = 8192
MAX_REPEAT_COUNT = 1_000_000
MAX_CHUNK_REPEAT_COUNT = 10_000_000
"""Limits the memory that a few lines can claim."""
MAX_HOST_COUNT = 2000
MAX_UNINDEXED_BYTES = 2 << 20
_MIN_UNINDEXED_ROWS = 1000


class LastMessages:
    """Each host's last message, for `last message repeated`.

    Few logs have such lines. Until the first, large chunks are not indexed, and only the latest are kept.
    """

    def __init__(self) -> None:
        self._parts_by_host: dict[bytes, list[bytes] | None] = {}
        self._unindexed: list[tuple[Bytes, Spans, NDArray[np.bool_]]] = []
        self.has_repeats = False

    def add_chunk(self, data: Bytes, values: Spans, is_message: NDArray[np.bool_]) -> None:
        """Record the messages of a chunk, whose fields are the spans `values` of `data`."""
        self._unindexed.append((data, values, is_message))
        if self.has_repeats or len(is_message) < _MIN_UNINDEXED_ROWS:
            self.index_chunks()
        while sum(len(chunk[0]) for chunk in self._unindexed[1:]) > MAX_UNINDEXED_BYTES:
            del self._unindexed[0]
            self._parts_by_host.clear()

    def get_parts(self, host: bytes) -> list[bytes] | None:
        """Return the program, the pid and the text; an empty list if unknown, and None if oversize."""
        self.index_chunks()
        return self._parts_by_host.get(host, [])

    def index_chunks(self) -> None:
        """Copy each host's last message, release the chunks, and evict the least recently active hosts."""
        for data, values, is_message in self._unindexed:
            rows = np.flatnonzero(is_message)
            hosts, host_indices = _encode_hosts(data, values[HOST, rows])
            last_rows = np.zeros(len(hosts), np.intp)
            np.maximum.at(last_rows, host_indices, rows)
            order, view = np.argsort(last_rows), data.data
            bounds = values[PROGRAM:, last_rows[order], :2].transpose(1, 0, 2).tolist()
            for host_index, host_bounds in zip(order.tolist(), bounds, strict=True):
                parts = [view[start:end].tobytes() for start, end in host_bounds]
                self._parts_by_host.pop(hosts[host_index], None)
                self._parts_by_host[hosts[host_index]] = (
                    parts if sum(map(len, parts)) <= MAX_REPEATED_BYTES else None
                )
        self._unindexed.clear()
        for host in list(self._parts_by_host)[:-MAX_HOST_COUNT]:
            del self._parts_by_host[host]


def unwrap_syslog(lines: Lines, last_messages: LastMessages) -> None:
    """Narrow each line to its message, and resolve repeats. Updates `last_messages`."""
    values, repeats = lines.allocate_spans(len(FIELDS)), np.ones(len(lines), np.int64)
    scan_syslog(lines.data, lines.spans, lines.statuses, values, repeats)
    lines.field_spans |= {f"syslog.{name}": spans for name, spans in zip(FIELDS, values, strict=True)}
    if (repeats < 0).any():
        last_messages.has_repeats = True
        _copy_last_messages(lines, values, repeats, last_messages)
    last_messages.add_chunk(lines.data, values, (lines.statuses == 0) & (repeats > 0))
    repeats = np.abs(repeats)
    if (repeats > 1).any():
        is_excessive = repeats > MAX_REPEAT_COUNT
        is_excessive |= (repeats > 1) & (
            np.cumsum(np.where(is_excessive, 0, repeats - 1)) > MAX_CHUNK_REPEAT_COUNT
        )
        lines.statuses[is_excessive] = RowStatus.OVERSIZE
        lines.repeats = np.where(is_excessive, 1, repeats)


def _encode_hosts(data: Bytes, spans: Spans) -> tuple[list[bytes], NDArray[np.int32]]:
    """Return the distinct hosts at `spans`, and each row's index among them."""
    encoded: Any = gather_spans(data, spans).dictionary_encode(null_encoding="encode")
    return [host or b"" for host in encoded.dictionary.to_pylist()], view_numbers(encoded.indices, np.int32)


def _copy_last_messages(
    lines: Lines, values: Spans, repeats: NDArray[np.int64], last_messages: LastMessages
) -> None:
    """Give each `last message repeated` line the program, the pid and the text of its host's last message."""
    rows = np.flatnonzero(lines.statuses == 0)
    hosts, host_indices = _encode_hosts(lines.data, values[HOST, rows])
    order = np.argsort(host_indices, kind="stable")
    rows, host_indices = rows[order], host_indices[order]
    is_repeat = repeats[rows] < 0
    origins = np.maximum.accumulate(np.where(is_repeat, -1, np.arange(len(rows))))
    has_origin = (origins >= 0) & (host_indices[origins] == host_indices)
    values[PROGRAM:, rows[is_repeat]] = (
        values[PROGRAM:, rows[origins[is_repeat]]] * has_origin[is_repeat, None]
    )

    earlier_text = bytearray()
    for host_index in np.unique(host_indices[~has_origin]).tolist():
        host_rows = rows[~has_origin & (host_indices == host_index)]
        parts = last_messages.get_parts(hosts[host_index])
        if parts is None:
            lines.statuses[host_rows] = RowStatus.OVERSIZE
        for slot, part in enumerate(parts or [], PROGRAM):
            start = len(lines.data) + len(earlier_text)
            values[slot, host_rows, :2] = (start, start + len(part)) if part else 0
            earlier_text += part
    if earlier_text:
        lines.append_data(earlier_text)

    rows = rows[is_repeat]
    oversize_rows = rows[np.diff(values[PROGRAM:, rows, :2]).sum(axis=(0, 2)) > MAX_REPEATED_BYTES]
    lines.statuses[oversize_rows], values[PROGRAM:, oversize_rows] = RowStatus.OVERSIZE, 0
    lines.spans[rows] = values[MESSAGE, rows]
