"""The loop that keeps a joint counter's pairs sorted."""

from streamrare.counting.fingerprint import Int64Array
from streamrare.jit import jit_kernel


@jit_kernel
def merge_pairs(pairs: Int64Array, counts: Int64Array, merged: Int64Array, merged_counts: Int64Array) -> int:
    """Merge counted `pairs` with the single events in `merged[len(pairs):]`, both ascending, into `merged`.

    The write index never passes the read index. Returns the number of distinct pairs.
    """
    old_index, new_index, size = 0, len(pairs), 0
    while old_index < len(pairs) or new_index < len(merged):
        if new_index == len(merged) or (old_index < len(pairs) and pairs[old_index] <= merged[new_index]):
            pair, count = pairs[old_index], counts[old_index]
            old_index += 1
        else:
            pair, count = merged[new_index], 0
        while new_index < len(merged) and merged[new_index] == pair:
            count += 1
            new_index += 1
        merged[size], merged_counts[size] = pair, count
        size += 1
    return size
