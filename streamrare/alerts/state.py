"""The stored schema of the rules. Times are seconds since the epoch."""

from msgspec import field

from streamrare.stored import StoredStruct


class RollingMaximaState(StoredStruct):
    periods: list[list[float]] = field(default_factory=lambda: [[0.0, 0.0]])
    """The two highest values of each period, ascending. The open period is last."""
    period_seconds: float = 0.0
    period_value_count: int = 0
    second_maximum: float = 0.0


class StepAggregate(StoredStruct):
    """The sums over consecutive steps that the growth rule tests as one observation."""

    seconds: float = 0.0
    event_count: int = 0
    new_count: int = 0
    forecast: float = 0.0
    known_count: float = 0.0
    """Incidences of known symbols in the sample, not scaled up by `sampling_rate`."""
    implied_event_count: float = 0.0
    """The events that the history took for as many incidences of known symbols."""
    history_singleton_count: int = 0
    """Symbols that occur in one step of the history, as of the latest step."""
    sampling_rate: float = 1.0
    """The minimum over the steps."""
    top_share: float = 0.0
    """The most frequent symbol's share of the latest events, when an aggregate last closed."""


class GrowthBaseline(StoredStruct, frozen=True):  # type: ignore[misc]
    """Exponentially weighted means per aggregate."""

    aggregate_count: int = 0
    new_count: float = 0.0
    forecast: float = 0.0
    traffic: float = 0.0
    seconds: float = 0.0
    variance: float = 1.0
    """Of the residuals, in multiples of the Poisson variance."""
    covariance: float = 0.0
    """Of consecutive residuals, in the unit of `variance`."""
    last_residual: float = 0.0
    top_share: float = 0.0


class RunTotals(StoredStruct, frozen=True):  # type: ignore[misc]
    seconds: float = 0.0
    event_count: int = 0
    new_count: int = 0
    expected_count: float = 0.0


class CusumState(StoredStruct):
    aggregate: StepAggregate = field(default_factory=StepAggregate)
    committed_baseline: GrowthBaseline = GrowthBaseline()
    """The baseline that aggregates are tested against."""
    candidate_baseline: GrowthBaseline = GrowthBaseline()
    """It also includes the aggregates since the CUSUM became large."""
    backlog: float = 1.0
    """Symbols that have joined the source and are not yet seen, with 1 for the usual number."""
    recent_surplus: float = 0.0
    """New symbols beyond the forecast, per event, over the last few aggregates."""
    cusum: float = 0.0
    run: RunTotals = RunTotals()
    """The closed aggregates since the CUSUM was last 0."""
    reference_distinct_count: int = 0
    reference_singleton_count: int = 0
    """With `reference_distinct_count`, the window before the run."""
    exposure: float = 0.0
    """The sum, over the new symbols of the run, of the events in the steps after each."""


class StratumState(StoredStruct, array_like=True, gc=False):
    row_count: float = 0.0
    new_count: float = 0.0
    other_row_count: float = 0.0
    other_new_count: float = 0.0
    """With the three fields before it, exponentially weighted sums in the stratum and outside it."""
    dispersion: float = 1.0
    """The variance of the new values of a block, in multiples of the binomial variance."""
    block_count: int = 0
    idle_block_count: int = 0
    """The blocks since the last one that updated the stratum."""
    cusum: float = 0.0
    run: RunTotals = RunTotals()


class ReplacementTest(StoredStruct):
    excess: float = 0.0
    """The maximum so far of the new symbols of the run beyond those expected."""
    quiet_seconds: float = 0.0
    """The time since the last new symbol that added to the CUSUM."""
    overlap_step_count: int = 0
    """Steps that had both the old and the new symbols."""
    traffic_ratio: float = 1.0
    """For a field that names instances, the maximum so far of the run's event rate over the usual one."""


class AnomalyEpisode(StoredStruct):
    """The period from when a CUSUM passes its threshold until it is back at 0."""

    start_time: float
    is_hourly: bool
    """Which of the two detectors started the episode, and will end it."""
    suppressed_excess: float
    """The excess of new symbols up to which the rule does not fire, as for a scheduled job."""
    totals: RunTotals = RunTotals()
    step_count: int = 0
    replacement_test: ReplacementTest | None = None
    """The rule does not fire while this is undecided."""
    stratum: int | None = None
    """The key of the stratum whose CUSUM will end the episode, instead of the two detectors."""
    is_spreading: bool = False
    """The latest block had growth outside `stratum` too, so the two detectors may replace the episode."""


class RepeatTrafficState(StoredStruct):
    step_count: int = 0
    """Steps with events, which is how the history measures its length."""
    hours: list[tuple[int, float]] = field(default_factory=list)
    """For each hour of repeat traffic, its last step and its repeated events."""


class GrowthState(StoredStruct, tag="alphabet_growth"):
    fast: CusumState = field(default_factory=CusumState)
    hourly: CusumState = field(default_factory=CusumState)
    past_episodes: list[tuple[float, float]] = field(default_factory=list)
    """The start time and the excess of new symbols of each."""
    repeat_traffic: RepeatTrafficState = field(default_factory=RepeatTrafficState)
    episode: AnomalyEpisode | None = None
    field_count: int = 1
    strata: dict[int, StratumState] = field(default_factory=dict)


class EntropyState(StoredStruct, tag="entropy_shift"):
    step_count: int = 0
    window_count: float = 0.0
    """How many times the window's events have been replaced. Overlapping windows add little information."""
    mean: float = 0.0
    variance: float = 0.0
    mean_log_events: float = 0.0
    firing_step_count: int = 0
    firing_seconds: float = 0.0


class SilenceState(StoredStruct, tag="silence"):
    pauses: RollingMaximaState = field(default_factory=RollingMaximaState)
    past_silences: list[tuple[float, float]] = field(default_factory=list)
    """The start and end times of the silences that exceeded the timeout."""
    active_step_count: int = 0
    silent_step_count: int = 0
    silent_seconds: float = 0.0
    timeout_seconds: float = 0.0
    """The length at which the current silence exceeded the timeout, or 0."""


class UnusableLinesState(StoredStruct, tag="unusable_lines"):
    shares: RollingMaximaState = field(default_factory=RollingMaximaState)
    aggregate_count: int = 0
    has_usable_line: bool = False
    line_count: int = 0
    unusable_line_count: int = 0
    seconds: float = 0.0
    """With the two counts before it, the open aggregate."""
    firing_seconds: float = 0.0
    normal_aggregate_count: int = 0


class NewErrorState(StoredStruct, tag="new_error"):
    step_count: int = 0
    seconds: float = 0.0
    """With `step_count`, the steps that had lines."""
    is_saturated: bool = False
    handled_keys: list[int] = field(default_factory=list)
    """New templates that an alert has named, or that appeared while the rule could not fire."""
    named_count: int = 0
    firing_step_count: int = 0


class ThresholdState(StoredStruct, tag="threshold"):
    normal_step_count: int = 0
    has_events: bool = False


type RuleState = (
    GrowthState | EntropyState | SilenceState | UnusableLinesState | NewErrorState | ThresholdState
)


class RuleSetState(StoredStruct):
    firing: list[str] = field(default_factory=list)
    rules: dict[str, RuleState] = field(default_factory=dict)
    suppressed: list[str] = field(default_factory=list)
    """Those of `firing` for which no record was written."""


class SeriesAlertState(StoredStruct):
    monitor: str
    group: str | None
    rule_set: RuleSetState
    last_time: float | None = None
    """The end of the latest step."""
    examples: list[str] = field(default_factory=list)
    examples_age_steps: int = 0


class StoredRow(StoredStruct, frozen=True, array_like=True):  # type: ignore[misc]
    """A sampled row. Its text is redacted and truncated."""

    position: int
    key: int
    symbol: str | None
    group: str | None
    context: dict[str, str]


class RowSampleState(StoredStruct, frozen=True, kw_only=True):  # type: ignore[misc]
    rows_per_step: int
    recent_row_count: int
    min_priority: float
    """A row with priority p in [0, 1) is retained for `recent_row_count` / max(p, `min_priority`) rows."""
    step_start: int = -(2**62)
    step_row_count: int = 0
    step_ordinal: int = 1
    """With the two fields before it, the reservoir of the open step."""
    rows: dict[int, StoredRow] = field(default_factory=dict)


class NewTemplateState(StoredStruct):
    key: int
    start: int
    end: int
    """With `start`, the positions between which its rows are followed."""
    occurrence_count: int = 0
    error_rows: list[StoredRow] = field(default_factory=list)


class ErrorTemplatesState(StoredStruct):
    templates: list[NewTemplateState] = field(default_factory=list)
    period: int = -(2**62)
    period_template_count: int = 0
    """The templates admitted in `period`, which is a position divided by the horizon."""


class StrataSampleState(StoredStruct):
    last_interval: int = -(2**62)
    times: list[int] = field(default_factory=list)
    """The epoch milliseconds of each row."""
    columns: dict[str, list[int]] = field(default_factory=dict)
    """By field, the stratum key of each row: negated if the value is new, and 0 if the field is absent."""


class ExplainerState(StoredStruct):
    field: str
    group_fields: list[str]
    is_timed: bool
    observed_count: int = 0
    evaluated_position: int = 0
    first_step_end_ms: int | None = None
    new_rows: RowSampleState | None = None
    ordinary_rows: RowSampleState | None = None
    error_templates: ErrorTemplatesState | None = None
    strata: StrataSampleState | None = None


class Incident(StoredStruct, kw_only=True):
    """An alert about symbols that was reported, and that later alerts may belong to."""

    parent: str
    """The monitor that discovered the field, or else `monitor`."""
    monitor: str
    group: str | None
    rule: str
    onset_time: float
    time: float
    end_time: float | None = None
    excess: float
    """The new values beyond those expected; 0 for a rule other than `alphabet_growth`."""
    signature: list[tuple[str, str]]
    shape: str | None


class AlertEvaluatorState(StoredStruct):
    series: list[SeriesAlertState]
    explainers: dict[str, ExplainerState] = field(default_factory=dict)
    incidents: list[Incident] = field(default_factory=list)
    field_counts: dict[str, int] = field(default_factory=dict)
    """By parent, the discovered fields that had events in their latest window."""
