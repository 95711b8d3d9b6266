"""A hash table that numbers dotted key paths, and the entries that the JSON and pair scanners emit.

Each path is a node. A link of a node records which key came next and the text before that key's value.
Where the same text comes again, one vector comparison replaces parsing and hashing the key.

An entry is a node and the span of its value. Row `i` owns `entries[row_ends[i]:row_ends[i + 1]]`.
"""

from typing import cast

import numpy as np
from numpy.typing import NDArray

from streamrare.formats.kernels.escapes import copy_value
from streamrare.formats.kernels.spans import (
    BLOCK,
    DOT,
    Bytes,
    Spans,
    compare_blocks,
    copy_bytes,
    count_trailing_zeros,
    load_byte,
    load_integer,
    store_span,
)
from streamrare.jit import jit_inline, jit_kernel

type Integers = NDArray[np.int32]

ROOT, UNKNOWN, HEADER = cast(list[int], list(np.arange(3)))
"""Nodes: the empty path, every path that is not tracked, and no path."""
PATH_START, PATH_END, FLAGS = range(3)
"""Columns of `nodes`. The paths are in `paths`."""
SIBLING_LINK, CHILD_LINK, NODE_SIZE = 4, 8, 12
"""The first columns of a node's two links, and the number of columns."""
CONTEXT, TEXT_START, TEXT_LENGTH, TARGET = range(4)
"""A link: the scanner's state (never 0) in which the text at TEXT_START led to the node TARGET."""
IS_REQUESTED, HAS_REQUESTED_CHILD = 1, 2
NODE_COUNT, PATHS_SIZE, MAX_PATH_SIZE, IS_FULL = range(4)
"""The state of the table, in the row of HEADER."""
IS_LEAF = 4
"""A bit beside the escape style of an entry: the path is one of the row's keys."""


@jit_kernel
def intern_key(
    data: Bytes,
    start: int,
    end: int,
    style: int,
    parent: int,
    nodes: Integers,
    buckets: Integers,
    paths: Bytes,
) -> int:
    """Return the node of the key `data[start:end]` under `parent`, or UNKNOWN if the table is full."""
    # The path is assembled in the free part of `paths`, which has room for it and two more.
    path_start = key_start = nodes[HEADER, PATHS_SIZE] + 0
    max_size = nodes[HEADER, MAX_PATH_SIZE] + 0
    if parent != ROOT:
        key_start += nodes[parent, PATH_END] - nodes[parent, PATH_START] + 1
        copy_bytes(paths, path_start, paths, nodes[parent, PATH_START], key_start - path_start - 1)
        paths[key_start - 1] = DOT
    key_end = copy_value(data, start, min(end, start + max_size), style, paths, key_start)
    path_end = min(key_end, path_start + max_size)
    code = 0
    for index in range(path_start, path_end):
        code = (code ^ load_byte(paths, index)) * 0x100000001B3
    bucket = (code ^ code >> 29) * 0x2545F4914F6CDD1D >> 32
    while True:
        bucket = (bucket + 1) & (len(buckets) - 1)
        node = buckets[bucket] + 0
        if node == ROOT:
            node = nodes[HEADER, NODE_COUNT] + 0
            if node == len(nodes) or path_end + 3 * max_size + 2 * BLOCK > len(paths):
                nodes[HEADER, IS_FULL] = 1
                return UNKNOWN
            buckets[bucket] = node
            nodes[node, PATH_START], nodes[node, PATH_END] = path_start, path_end
            nodes[HEADER, NODE_COUNT], nodes[HEADER, PATHS_SIZE] = node + 1, path_end
        shift = nodes[node, PATH_START] - path_start
        index = path_start
        if nodes[node, PATH_END] - shift == path_end:
            while index < path_end and load_byte(paths, index) == load_byte(paths, index + shift):
                index += 1
            if index == path_end:
                return node  # type: ignore[no-any-return]


@jit_inline
def follow_link(
    data: Bytes, index: int, end: int, nodes: Integers, link: int, context: int
) -> tuple[int, int]:
    """Return the length of a link's text if that is at `index`, or else 0; and the link's target.

    `link` is a flat index into `nodes`.
    """
    length, target = load_integer(nodes, link + TEXT_LENGTH), load_integer(nodes, link + TARGET)
    if (
        load_integer(nodes, link + CONTEXT) == context
        and index + length <= end
        and index + BLOCK <= len(data)
    ):
        differences = ~compare_blocks(data, index, data, load_integer(nodes, link + TEXT_START))
        if count_trailing_zeros(differences) >= length:
            return length, target
    return 0, target


@jit_inline
def store_link(
    data: Bytes, start: int, end: int, nodes: Integers, link: int, context: int, target: int
) -> None:
    if start + BLOCK <= len(data):
        node, column = link // NODE_SIZE, link % NODE_SIZE
        nodes[node, column + CONTEXT], nodes[node, column + TARGET] = context, target
        nodes[node, column + TEXT_START], nodes[node, column + TEXT_LENGTH] = start, end - start


@jit_inline
def append_entry(
    entries: Integers, count: int, nodes: Integers, node: int, is_leaf: bool, start: int, end: int, style: int
) -> int:
    """Append an entry if `node` is requested or `is_leaf`, and return the new entry count."""
    if is_leaf or load_integer(nodes, node * NODE_SIZE + FLAGS) & IS_REQUESTED:
        entries[count, 0], entries[count, 1], entries[count, 2] = node, start, end
        entries[count, 3] = style + IS_LEAF * is_leaf
        return count + 1
    return count


@jit_kernel
def summarize_entries(
    entries: Integers, row_ends: Integers, value_counts: NDArray[np.int64], key_hashes: NDArray[np.int64]
) -> None:
    """Count the values of each node, and hash the sequence of keys of each row."""
    for row in range(len(key_hashes)):
        code = 0
        for index in range(load_integer(row_ends, row), load_integer(row_ends, row + 1)):
            node = load_integer(entries, 4 * index)
            value_counts[node] += load_integer(entries, 4 * index + 2) != 0
            if load_integer(entries, 4 * index + 3) & IS_LEAF:
                code = (code ^ code >> 32 ^ node) * 0x2545F4914F6CDD1D
        key_hashes[row] = code


@jit_kernel
def scatter_entries(entries: Integers, row_ends: Integers, node_slots: Integers, values: Spans) -> None:
    """Store each entry's span in its node's slot, unless that is -1. Of a repeated key, the last is kept."""
    for row in range(len(row_ends) - 1):
        for index in range(load_integer(row_ends, row), load_integer(row_ends, row + 1)):
            start, end = load_integer(entries, 4 * index + 1), load_integer(entries, 4 * index + 2)
            style = load_integer(entries, 4 * index + 3) & ~IS_LEAF
            store_span(values, node_slots[load_integer(entries, 4 * index)] + 0, row, start, end, style)
