"""Splitting a file into ranges that separate processes can read."""

import contextlib
from itertools import pairwise
from pathlib import Path

from streamrare.sources.files.log_file import LogFile
from streamrare.sources.files.paths import is_pipe, translate_os_errors
from streamrare.sources.lines import ChunkBudget, select_padded_codec
from streamrare.sources.options import SourceOptions
from streamrare.sources.partition import HEAD_BYTES
from streamrare.sources.tables import detect_table_format, translate_table_errors
lazy from streamrare.sources.table_files import open_table


def split_file(path: str, part_bytes: int, options: SourceOptions) -> list[tuple[int, int] | None]:
    """Split a file as it is now, so that its parts hold each row once even if it grows.

    Args:
        path: The file.
        part_bytes: The approximate size of a part.
        options: Gives the format and the encoding.

    Returns:
        The values for `SourceOptions.part`: byte ranges of whole lines, or ranges of a table's segments.
        `[None]` if the file is small, compressed or a pipe.

    Raises:
        InputError: The file is unreadable.
    """
    if is_pipe(path):
        return [None]
    with translate_os_errors(path):
        size = Path(path).stat().st_size
        if (part_count := -(-size // part_bytes)) <= 1:
            return [None]
        if table_format := detect_table_format(path, options.format):
            with (
                translate_table_errors(path, table_format),
                contextlib.closing(open_table(path, table_format, ChunkBudget())) as table,
            ):
                bounds = {table.segment_count * index // part_count for index in range(part_count + 1)}
        else:
            with contextlib.closing(LogFile(path)) as file:
                if file.is_compressed:
                    return [None]
                offsets = (size * index // part_count for index in range(1, part_count + 1))
                bounds = {0, *(_find_line_start(file, offset, options.encoding) for offset in offsets)}
    return [*pairwise(sorted(bounds))] or [None]


def _find_line_start(file: LogFile, offset: int, encoding: str | None) -> int:
    """Return the first start of a line at or after `offset`, or the end of the file."""
    codec = select_padded_codec(*file.read_head(), encoding)
    offset = codec.align_offset(max(0, offset - 1))
    while block := file.read_range(offset, HEAD_BYTES):
        if end := codec.find_first_line_end(block):
            return offset + end
        offset += len(block)
    return offset
