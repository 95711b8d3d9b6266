"""Messages to their templates."""

from typing import Any

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from streamrare.arrow_text import (
    Column,
    assemble_array,
    build_binary_array,
    cast_to_text,
    get_binary_buffers,
    get_validity_mask,
)
from streamrare.formats.templates.lexicon import build_word_table
lazy from streamrare.formats.templates.mask_kernels import MAX_OUTPUT_BYTES, mask_messages


def compute_templates(messages: Column, exception_types: Column | None = None) -> Column:
    """Return the template of each message. It depends on that message alone.

    Args:
        messages: A column of text.
        exception_types: For each message, the exception type of its stack trace or null.

    Returns:
        A binary column, which is null where both the message and the exception type are.

    >>> compute_templates(pa.array(["Invalid user ann from 10.0.0.1 port 22"])).to_pylist()
    [b'Invalid user <*> from <*> port <*>']
    """
    messages = cast_to_text(messages)
    data, offsets = get_binary_buffers(messages)
    capacity = np.minimum(3 * np.diff(offsets).astype(np.int64), MAX_OUTPUT_BYTES).sum()
    output, output_offsets = np.empty(capacity, np.uint8), np.empty(len(offsets), np.int32)
    mask_messages(build_word_table(), data, offsets, output, output_offsets)
    validity = np.packbits(get_validity_mask(messages), bitorder="little") if messages.null_count else None
    output.resize(output_offsets[-1], refcheck=False)
    templates = assemble_array(pa.binary(), len(messages), validity, output_offsets, output)
    if exception_types is None or exception_types.null_count == len(exception_types):
        return templates
    parts: list[Any] = [cast_to_text(exception_types), templates, build_binary_array([b": "])[0]]
    joined: Column = pc.coalesce(pc.binary_join_element_wise(*parts), templates, parts[0])
    return joined
