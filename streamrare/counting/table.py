"""The contents of a hash table as two arrays. Pickled counters refer to this module by name."""

from typing import NamedTuple

import numpy as np


class Entries(NamedTuple):
    """Parallel uint64 arrays. The payloads of a step's entries are plain counts."""

    keys: np.ndarray
    payloads: np.ndarray
