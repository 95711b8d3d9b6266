"""An estimate as a record."""

from datetime import datetime

from streamrare.estimates.result import Estimate
from streamrare.records import EstimateRecord

_COPIED_FIELDS = [name for name in EstimateRecord.__struct_fields__ if name in {*dir(Estimate), "method"}]


def build_estimate_record(fit: Estimate, monitor: str, group: str | None, time: datetime) -> EstimateRecord:
    """Return the record of `fit`, without the fields that describe a step."""
    atoms, weights = fit.measure.summarize_atoms()
    values = {name: getattr(fit, name) for name in _COPIED_FIELDS}
    return EstimateRecord(time=time, monitor=monitor, group=group, atoms=atoms, weights=weights, **values)
