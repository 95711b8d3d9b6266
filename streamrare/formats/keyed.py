"""JSON lines and key=value pairs: the formats in which each line names its own fields."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamrare.arrow_text import Column, Columns, assemble_array
from streamrare.formats.columns import gather_spans
from streamrare.formats.kernels import key_table
from streamrare.formats.kernels.json import FRAME_SIZE, scan_json_lines
from streamrare.formats.kernels.key_table import FLAGS, HEADER, PATH_END, PATH_START, ROOT, Integers
from streamrare.formats.kernels.pairs import scan_pair_lines
from streamrare.formats.kernels.spans import PLAIN, Bytes, to_byte_array
from streamrare.formats.lines import Lines

KEYS = "\0keys"
"""The name of the column that lists each row's key paths, as dictionary<list<binary>>."""
MAX_NESTING = 1000
MAX_DISCOVERED_FIELDS = 200
"""How many columns `all_fields` adds per call. The most frequent keys are kept."""
MAX_PATH_BYTES = 256
"""A longer key path is truncated, unless a requested name is as long."""
_INITIAL_CAPACITY = 512
_MIN_SPARSE_NAME_COUNT = 10
"""With so many names, finding those that no line has costs less than building their columns."""
_COLUMNS_PER_PASS = 32


@dataclass(frozen=True, slots=True)
class _KeyTable:
    """The arrays of `kernels.key_table`, and the node of each requested name."""

    nodes: Integers
    buckets: Integers
    paths: Bytes
    name_nodes: dict[str, int]

    def copy(self) -> _KeyTable:
        return _KeyTable(self.nodes.copy(), self.buckets.copy(), self.paths.copy(), self.name_nodes)

    def get_paths(self, nodes: NDArray[np.integer]) -> Column:
        spans = np.zeros((len(nodes), 3), np.int32)
        # A span that ends at 0 is null, and `paths` starts with one unused byte.
        spans[:, :2] = self.nodes[nodes, PATH_START : PATH_END + 1]
        return gather_spans(to_byte_array(self.paths.data.toreadonly()), spans)


def _build_key_table(names: tuple[str, ...], spare_capacity: int) -> _KeyTable:
    """Return a table of `names` and their dotted prefixes, with room for `spare_capacity` more paths."""
    encoded = [name.encode(errors="surrogateescape") for name in names]
    prefixes = {path[:index] for path in encoded for index, code in enumerate(path) if code == ord(".")}
    max_size = max([MAX_PATH_BYTES, *(6 * len(path) + 6 for path in encoded)])  # `\u0061` is 6 bytes
    capacity = spare_capacity + len(names) + len(prefixes)
    nodes = np.zeros((capacity, key_table.NODE_SIZE), np.int32)
    buckets = np.zeros(2 << capacity.bit_length(), np.int32)
    paths = np.zeros(32 * spare_capacity + sum(map(len, [*encoded, *prefixes])) + 4 * max_size, np.uint8)
    nodes[HEADER, [key_table.NODE_COUNT, key_table.PATHS_SIZE, key_table.MAX_PATH_SIZE]] = (
        HEADER + 1,
        1,
        max_size,
    )
    nodes[ROOT, FLAGS] = key_table.HAS_REQUESTED_CHILD

    def insert_path(path: bytes, flag: int) -> int:
        node = key_table.intern_key(to_byte_array(path), 0, len(path), PLAIN, ROOT, nodes, buckets, paths)
        nodes[node, FLAGS] |= flag
        return node

    name_nodes = {
        name: insert_path(path, key_table.IS_REQUESTED) for name, path in zip(names, encoded, strict=True)
    }
    for prefix in prefixes:
        insert_path(prefix, key_table.HAS_REQUESTED_CHILD)
    return _KeyTable(nodes, buckets, paths, name_nodes)


@lru_cache(64)
def _get_initial_table(names: tuple[str, ...]) -> _KeyTable:
    return _build_key_table(names, _INITIAL_CAPACITY)


def scan_json(lines: Lines, names: Sequence[str], all_fields: bool = False) -> Columns:
    """Decode JSON lines, and mark those that are not one whole object as malformed.

    Args:
        lines: The lines. Those with a status are skipped.
        names: Dotted paths, or KEYS. Each gets a column, whether or not it occurs.
        all_fields: Add a column for every leaf with a value, up to MAX_DISCOVERED_FIELDS. A list is a leaf.

    Returns:
        Binary columns by name: `names`, then the others in order of appearance.
    """

    def run_kernel(*arguments: Any) -> None:
        scan_json_lines(*arguments, np.empty((MAX_NESTING, FRAME_SIZE), np.int32))  # type: ignore[call-arg]

    return _scan_lines(run_kernel, lines, names, all_fields)


def scan_pairs(lines: Lines, names: Sequence[str], all_fields: bool = False) -> Columns:
    """Decode key=value pairs like `scan_json`. A line with no pair or with an unclosed quote is malformed."""
    return _scan_lines(scan_pair_lines, lines, names, all_fields)


def _scan_lines(kernel: Callable[..., None], lines: Lines, names: Sequence[str], all_fields: bool) -> Columns:
    spans, statuses = lines.spans, lines.statuses
    collect_leaves = all_fields or KEYS in names
    paths = tuple(name for name in dict.fromkeys(names) if name != KEYS)
    # An entry takes two bytes of input or more. The unused pages of this array are never touched.
    entries = np.empty((int((spans[:, 1] - spans[:, 0]).sum()) // 2 + len(spans), 4), np.int32)
    row_ends = np.empty(len(spans) + 1, np.int32)
    table = _get_initial_table(paths).copy()
    while True:
        kernel(
            lines.data,
            spans,
            statuses,
            collect_leaves,
            table.nodes,
            table.buckets,
            table.paths,
            entries,
            row_ends,
        )
        if not (collect_leaves and table.nodes[HEADER, key_table.IS_FULL]):
            break
        table = _build_key_table(paths, 8 * len(table.nodes))

    if not collect_leaves and len(paths) < _MIN_SPARSE_NAME_COUNT:
        return _build_columns(lines.data, entries, row_ends, table, table.name_nodes)
    if not collect_leaves:
        entry_counts = np.bincount(entries[: row_ends[-1], 0], minlength=len(table.nodes))
        present_nodes = {name: node for name, node in table.name_nodes.items() if entry_counts[node]}
        columns: Columns = dict.fromkeys(paths, pa.nulls(len(spans), pa.binary()))
        return columns | _build_columns(lines.data, entries, row_ends, table, present_nodes)
    value_counts = np.zeros(table.nodes[HEADER, key_table.NODE_COUNT], np.int64)
    key_hashes = np.empty(len(spans), np.int64)
    key_table.summarize_entries(entries, row_ends, value_counts, key_hashes)
    name_nodes = table.name_nodes | (_discover_fields(table, value_counts) if all_fields else {})
    columns = _build_columns(lines.data, entries, row_ends, table, name_nodes)
    if KEYS in names:
        columns[KEYS] = _build_keys_column(table, entries, row_ends, key_hashes)
    return columns


def _discover_fields(table: _KeyTable, value_counts: NDArray[np.int64]) -> dict[str, int]:
    """Return the nodes of the most frequent paths that were not requested, by name."""
    is_requested = table.nodes[: len(value_counts), FLAGS] & key_table.IS_REQUESTED != 0
    nodes = np.flatnonzero((value_counts > 0) & ~is_requested)
    nodes = np.sort(nodes[np.argsort(-value_counts[nodes], kind="stable")[:MAX_DISCOVERED_FIELDS]])
    paths: list[Any] = table.get_paths(nodes).to_pylist()
    names = (path.decode(errors="replace") for path in paths)
    # A leading NUL is reserved for the names of derived columns.
    return {name: node for name, node in zip(names, nodes.tolist(), strict=True) if not name.startswith("\0")}


def _build_columns(
    data: Bytes, entries: Integers, row_ends: Integers, table: _KeyTable, name_nodes: dict[str, int]
) -> Columns:
    columns: Columns = {}
    for names in itertools.batched(name_nodes, _COLUMNS_PER_PASS, strict=False):
        node_slots = np.full(len(table.nodes), -1, np.int32)
        node_slots[[name_nodes[name] for name in names]] = range(len(names))
        values = np.zeros((len(names), len(row_ends) - 1, 3), np.int32)
        key_table.scatter_entries(entries, row_ends, node_slots, values)
        columns |= {name: gather_spans(data, spans) for name, spans in zip(names, values, strict=True)}
    return columns


def _build_keys_column(
    table: _KeyTable, entries: Integers, row_ends: Integers, key_hashes: NDArray[np.int64]
) -> Column:
    """Return each row's distinct key paths. Rows with the same keys in the same order share one list."""
    _, rows, indices = np.unique(key_hashes, return_index=True, return_inverse=True)
    lengths = np.diff(row_ends)[rows]
    list_indices = np.repeat(np.arange(len(rows)), lengths)
    selected = entries[
        np.arange(len(list_indices)) + (row_ends[rows] - np.cumsum(lengths) + lengths)[list_indices]
    ]
    is_kept = np.zeros(len(selected), bool)
    is_kept[np.unique(list_indices << 32 | selected[:, 0], return_index=True)[1]] = True
    is_kept &= selected[:, 3] & key_table.IS_LEAF != 0
    offsets = np.searchsorted(list_indices[is_kept], np.arange(len(rows) + 1)).astype(np.int32)
    lists = pa.ListArray.from_arrays(_wrap_integers(offsets), table.get_paths(selected[is_kept, 0]))
    return pa.DictionaryArray.from_arrays(_wrap_integers(indices.astype(np.int32)), lists)


def _wrap_integers(values: Integers) -> Any:
    return assemble_array(pa.int32(), len(values), None, values)
