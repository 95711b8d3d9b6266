"""A partition's clock: the latest event time that the following rows confirm."""

import numpy as np
from numpy.typing import NDArray

from streamrare.formats.batch import NO_TIME
from streamrare.jit import jit_inline, jit_kernel
from streamrare.units import DAY_MS, HOUR_MS

_LOOKAHEAD_ROWS, _LONG_LOOKAHEAD_ROWS = 8, 200
_MAX_SCANNED_ROWS = 1000
_FAR_JUMP_MS = 30 * DAY_MS
_UNDECIDED, _OUTLIER, _CONFIRMED = range(3)


@jit_inline
def _classify_jump(
    times: NDArray[np.int64], row: int, clock: int, jump_ms: int, max_time: int, is_final: bool
) -> int:
    """Decide by a majority of the following rows whether `times[row]`, ahead of `clock`, is an outlier."""
    time, has_clock = times[row], clock != NO_TIME
    is_far = has_clock and time - clock > _FAR_JUMP_MS
    if is_far and time > max_time:
        return _OUTLIER
    # Accepting a long jump makes all later rows late, so a short run of such times must not confirm it.
    is_long = time - clock > HOUR_MS if has_clock else time > max_time
    required_votes, votes, votes_against = _LONG_LOOKAHEAD_ROWS if is_long else _LOOKAHEAD_ROWS, 0, 0
    for later in range(row + 1, min(row + _MAX_SCANNED_ROWS, len(times))):
        if times[later] != NO_TIME:
            votes += 1
            votes_against += times[later] < time - jump_ms or (
                not has_clock and times[later] > time + _FAR_JUMP_MS
            )
        if votes >= _LOOKAHEAD_ROWS and 2 * votes_against > votes:
            return _OUTLIER
        if votes == required_votes:
            break
    if votes < required_votes and row + _MAX_SCANNED_ROWS > len(times):
        if not is_final:
            return _UNDECIDED
        if is_far and (votes_against or not votes):
            return _OUTLIER
    return _OUTLIER if 2 * votes_against > votes else _CONFIRMED


@jit_kernel
def assign_times(
    times: NDArray[np.int64], clock: int, jump_ms: int, disorder_ms: int, max_time: int, is_final: bool,
    assigned: NDArray[np.int64], lags: NDArray[np.int64],
) -> tuple[int, int, int]:  # fmt: skip
    """Fill `assigned` with the time at which each row counts, and `lags` with how far its own time is behind.

    A row counts at its own time, unless that is more than `disorder_ms` behind the clock. A row with an
    outlier or no time counts at the clock. Unless `is_final`, this stops at a jump with too few later rows.
    Returns the number of rows assigned, the clock, and the largest lag.
    """
    max_lag = 0
    for row in range(len(times)):
        time = times[row]
        if time > clock and (clock == NO_TIME or time - clock > jump_ms):
            outcome = _classify_jump(times, row, clock, jump_ms, max_time, is_final)
            if outcome == _UNDECIDED:
                return row, clock, max_lag
            time = time if outcome == _CONFIRMED else NO_TIME
        clock = max(clock, time)
        assigned[row] = clock if time == NO_TIME else max(time, clock - disorder_ms)
        lags[row] = 0 if time == NO_TIME else assigned[row] - time
        max_lag = max(max_lag, lags[row])
    return len(times), clock, max_lag
