"""The envelopes of container runtimes, and the joining of the lines that they split."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
lazy import pyarrow.compute as pc

from streamrare.arrow_text import build_binary_array, get_true_mask, get_validity_mask
from streamrare.formats.batch import RowStatus, mark_rows
from streamrare.formats.columns import gather_spans
from streamrare.formats.kernels.envelopes import scan_cri
from streamrare.formats.kernels.lines import ESCAPE
from streamrare.formats.kernels.spans import NEWLINE, NO_ROW
from streamrare.formats.keyed import scan_json
from streamrare.formats.lines import Lines, split_lines
from streamrare.formats.state import HeldText
from streamrare.sources.partition import MAX_LINE_BYTES


def unwrap_docker(lines: Lines, held: HeldText) -> None:
    """Replace each line of Docker's json-file driver by its `log`."""
    lines.trim_blanks()
    columns = scan_json(lines, ("log", "time", "stream"))
    lines.columns |= {"docker.time": columns["time"], "docker.stream": columns["stream"]}
    mark_rows(lines.statuses, ~get_validity_mask(columns["log"]), RowStatus.MALFORMED)
    lines.replace_text(columns["log"])
    lines.has_escapes = bool((lines.data == ESCAPE).any())
    is_partial = lines.spans[:, 0] == lines.spans[:, 1]
    is_partial[~is_partial] = lines.data[lines.spans[~is_partial, 1] - 1] != NEWLINE
    _join_fragments(lines, "docker", is_partial, held)


def unwrap_cri(lines: Lines, held: HeldText) -> None:
    """Narrow each line of containerd or CRI-O to its text."""
    # A fragment keeps its trailing spaces.
    ends = lines.spans[:, 1].copy()
    lines.trim_blanks()
    lines.spans[:, 1] = ends
    values, is_partial = lines.allocate_spans(2), np.zeros(len(lines), np.uint8)
    scan_cri(lines.data, lines.spans, lines.statuses, values, is_partial)
    lines.columns |= {
        "cri.time": gather_spans(lines.data, values[0]),
        "cri.stream": gather_spans(lines.data, values[1]),
    }
    _join_fragments(lines, "cri", is_partial.view(bool), held)


def _join_fragments(lines: Lines, envelope: str, is_partial: NDArray[np.bool_], held: HeldText) -> None:
    """Prepend each fragment to the next line of its stream. The joined lines are appended to the data."""
    is_usable = lines.statuses == 0
    if not held.fragments and not (is_partial & is_usable).any():
        return
    joined_lines = bytearray()
    is_stderr = get_true_mask(
        pc.equal(lines.columns[f"{envelope}.stream"], build_binary_array([b"stderr"])[0])
    )
    for stream, is_in_stream in (("stdout", is_usable & ~is_stderr), ("stderr", is_usable & is_stderr)):
        rows = np.flatnonzero(is_in_stream)
        is_continued = np.append(stream in held.fragments, is_partial[rows])
        previous = held.fragments.pop(stream, b"")
        text, is_oversize = bytearray(previous or b""), previous is None
        lines.has_escapes |= b"\x1b" in text
        for row in rows[is_continued[:-1] | is_continued[1:]].tolist():
            text += lines.get_text(row)
            is_oversize |= len(text) > MAX_LINE_BYTES
            if is_oversize:
                text.clear()
            if is_partial[row]:
                lines.statuses[row] = NO_ROW
                held.fragment_time = lines.columns[f"{envelope}.time"][row].as_py()
                continue
            start = len(lines.data) + len(joined_lines)
            lines.spans[row, :2] = start, start + len(text)
            lines.statuses[row] = RowStatus.OVERSIZE if is_oversize else RowStatus.COUNTED
            joined_lines += text
            text, is_oversize = bytearray(), False
        if is_continued[-1]:
            held.fragments[stream] = None if is_oversize else bytes(text)
    lines.append_data(joined_lines)


def flush_fragments(held: HeldText, keys: Iterable[str]) -> Lines:
    """Return the fragments that no line completed, as unwrapped lines with the envelope fields `keys`."""
    fragments, held.fragments = held.fragments, {}
    lines = split_lines(b"".join((text or b"").replace(b"\n", b" ") + b"\n" for text in fragments.values()))
    lines.statuses[np.array([text is None for text in fragments.values()], bool)] = RowStatus.OVERSIZE
    for key in keys:
        values = ({"time": held.fragment_time, "stream": stream.encode()} for stream in fragments)
        lines.columns[key] = build_binary_array([value.get(key.partition(".")[2]) for value in values])
    return lines
