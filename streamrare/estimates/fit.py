"""The first stage of an estimate: from a snapshot of counts to a fitted mixing measure."""

from dataclasses import dataclass
from typing import Literal, get_args

from streamrare.counting.fingerprint import BlockIncidence, CountSnapshot, Fingerprint
from streamrare.estimates.calibration import calibrate_sample
from streamrare.estimates.order import OrderAnalysis, analyze_order
from streamrare.fitting.censoring import censor_fingerprint
from streamrare.fitting.measure import MixingMeasure
from streamrare.fitting.model_averaging.average import ModelAverage, fit_model_average
lazy from streamrare.fitting.min_distance.fit import fit_min_distance
lazy from streamrare.fitting.npmle import fit_npmle

type Method = Literal["auto", "npmle", "min-distance"]
METHODS: tuple[Method, ...] = get_args(Method.__value__)
DEFAULT_PRECISION = 1e-5


@dataclass(slots=True, eq=False, kw_only=True)
class Fit:
    """A method's measure, and the model average, which gives the uncertainty whatever the method."""

    method: Method
    fingerprint: Fingerprint
    blocks: BlockIncidence | None
    is_calibrated: bool
    """Whether a sample of symbols was reweighted to the exact number of events."""
    order: OrderAnalysis
    average: ModelAverage
    alternative: ModelAverage | None
    """The average under the other explanation of an ambiguous order. The intervals cover both."""
    measure: MixingMeasure
    censored_measure: MixingMeasure | None
    """The measure of `npmle` or `min-distance`, in which the likelihood and the next start are computed."""


def fit_measure(
    snapshot: CountSnapshot,
    method: Method = "auto",
    start: Fit | None = None,
    max_atoms: int | None = None,
    precision: float = DEFAULT_PRECISION,
) -> Fit:
    """Fit a snapshot of at least one event. The other arguments are those of `estimate`."""
    fingerprint, blocks = snapshot.fingerprint, snapshot.block_incidence
    order = analyze_order(fingerprint, blocks)
    calibrated = calibrate_sample(fingerprint, blocks) if blocks else None
    fingerprint, blocks = calibrated or (fingerprint, blocks)
    average = fit_model_average(fingerprint, blocks, order.burst_weight, start.average if start else None)
    alternative = None
    if order.alternative_burst_weight is not None:
        alternative = fit_model_average(fingerprint, blocks, order.alternative_burst_weight, None)

    censored_measure = start_measure = None
    if start and start.censored_measure:
        start_measure = start.censored_measure.scale_rates(fingerprint.events / start.fingerprint.events)
    match method:
        case "auto":
            measure = MixingMeasure.from_weights(average.rates, average.rates * average.symbols)
        case "npmle":
            censored = censor_fingerprint(fingerprint)
            censored_measure = fit_npmle(censored, start_measure)
            measure = censored.add_frequent_atoms(censored_measure)
        case "min-distance":
            measure = censored_measure = fit_min_distance(fingerprint, start_measure, max_atoms, precision)
    if fingerprint.distinct == 1:
        measure = MixingMeasure.from_weights([fingerprint.events], [1])
    return Fit(
        method=method,
        fingerprint=fingerprint,
        blocks=blocks,
        is_calibrated=calibrated is not None,
        order=order,
        average=average,
        alternative=alternative,
        measure=measure,
        censored_measure=censored_measure,
    )
