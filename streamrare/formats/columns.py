"""Arrow columns from the spans that a scanner found."""

import numpy as np
import pyarrow as pa

from streamrare.arrow_text import Column, assemble_array
from streamrare.formats.kernels.escapes import copy_values, measure_spans
from streamrare.formats.kernels.spans import BLOCK, Bytes, Spans


def gather_spans(data: Bytes, spans: Spans) -> Column:
    """Return the unescaped values at `spans` of `data` as a binary array with its own buffers."""
    spans = np.ascontiguousarray(spans, np.int32)
    size, null_count = measure_spans(spans)
    offsets, text = np.empty(len(spans) + 1, np.int32), np.empty(size + BLOCK, np.uint8)
    copy_values(data, spans, text, offsets)
    validity = np.packbits(spans[:, 1] != 0, bitorder="little") if null_count else None
    return assemble_array(pa.binary(), len(spans), validity, offsets, text[: offsets[-1]])
