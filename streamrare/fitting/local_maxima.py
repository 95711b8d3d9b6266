"""The local maxima of a function on a grid: the candidate atoms of a nonparametric fit."""

import numpy as np
from numpy.typing import NDArray

from streamrare.fitting.measure import Float64Array


def find_local_maxima(values: Float64Array) -> NDArray[np.bool_]:
    """Return the mask of the local maxima along the last axis."""
    is_maximum = np.ones(values.shape, bool)
    is_maximum[..., 1:] = values[..., 1:] > values[..., :-1]
    is_maximum[..., :-1] &= ~is_maximum[..., 1:]
    return is_maximum


def compute_vertex_offset(left: Float64Array, middle: Float64Array, right: Float64Array) -> Float64Array:
    """Return the maximum of the parabola through three values, in grid steps from `middle`, within ±1."""
    slope = (right - left) / 2
    return slope / np.maximum(2 * middle - left - right, np.abs(slope) + 1e-300)


def interpolate_maxima(grid: Float64Array, values: Float64Array) -> Float64Array:
    """Return the positions of the local maxima on a uniform `grid`, by parabolic interpolation."""
    (indices,) = find_local_maxima(values).nonzero()
    is_interior = (indices > 0) & (indices < len(grid) - 1)
    offsets = compute_vertex_offset(
        values[indices - is_interior], values[indices], values[indices + is_interior]
    )
    return grid[indices] + float(grid[1] - grid[0]) * offsets
