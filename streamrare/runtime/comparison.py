"""`compare`: counting the two periods."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from streamrare.config.settings import RunConfig
from streamrare.errors import InputError
from streamrare.formats.batch import NO_TIME
from streamrare.monitor.comparison import Period
from streamrare.monitor.row_sample import RowSample
from streamrare.monitor.rows import fill_missing_times
from streamrare.monitor.totals import TotalCounts
from streamrare.runtime.runner import ProgressCallback, iter_rows
lazy from streamrare.runtime.dask import count_on_cluster


def count_periods(
    config: RunConfig, split_time: int | None, dask_address: str | None, progress: ProgressCallback
) -> tuple[Period, Period]:
    """Count two inputs, or with `split_time` the rows before it and the rest.

    Each period has half of the memory cap. The fields are classified by the first period, so that one that
    becomes an id is still compared.
    """
    config = replace(config, max_memory=config.max_memory // 2)
    if split_time is not None and not dask_address:
        periods = _split_input(config, split_time, progress)
    else:
        if split_time is None:
            configs = [replace(config, input=(name,)) for name in config.input]
        else:
            configs = [replace(config, until=split_time), replace(config, since=split_time)]
        before = _count_period(configs[0], None, dask_address, progress)
        periods = before, _count_period(configs[1], before, dask_address, progress)
    for period, side in zip(periods, ("before", "from"), strict=True):
        if split_time is not None and not any(c.events for c in period.counts.list_counters().values()):
            raise InputError(f"The input has no event {side} the time that --at names.")
    return periods


def _count_period(
    config: RunConfig, earlier: Period | None, dask_address: str | None, progress: ProgressCallback
) -> Period:
    discoveries, sample = earlier.counts.router.snapshot() if earlier else None, RowSample()
    if dask_address:
        return Period(
            count_on_cluster(config, dask_address, progress, discoveries=discoveries, sample=sample), sample
        )
    period = Period(TotalCounts(config, discoveries), sample)
    with closing(iter_rows(config, progress)) as batches:
        for rows in batches:
            period.add_rows(rows)
    return period


def _split_input(config: RunConfig, split_time: int, progress: ProgressCallback) -> tuple[Period, Period]:
    """One pass serves both periods, so the input may be a pipe."""
    before, after = Period(TotalCounts(config), RowSample()), Period(TotalCounts(config), RowSample())
    after.counts.router = before.counts.router
    timed_config = config if config.since is not None else replace(config, since=NO_TIME)
    with closing(iter_rows(timed_config, progress)) as batches:
        for rows in batches:
            is_before = fill_missing_times(rows.times) < split_time
            for period, is_inside in ((before, is_before), (after, ~is_before)):
                if is_inside.any():
                    period.add_rows(rows if is_inside.all() else rows.select_rows(np.flatnonzero(is_inside)))
    return before, after
