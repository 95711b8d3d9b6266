"""The parameters of `alphabet_growth`. benchmarks/alerts.py measures what each correction contributes."""

import math

import msgspec

from streamrare.alerts.rule import DAY_SECONDS, HOUR_SECONDS, WEEK_SECONDS


class TimeScale(msgspec.Struct, frozen=True, kw_only=True):
    """The parameters in which the fast and the hourly detector differ."""

    max_event_count: float
    """An aggregate closes at this many events, or after an hour."""
    decision_threshold: float
    min_relative_stddev: float
    """A floor on the noise, however large the counts are."""
    autocorrelation_slack: float
    """Further slack for a drifting stream, on which consecutive aggregates repeat one another."""
    warm_up_aggregate_count: int


class StratumParameters(msgspec.Struct, frozen=True, kw_only=True):
    """The test within each stratum. Its CUSUM sums log-likelihood ratios, in nats."""

    min_new_share: float = 0.05
    """The test runs if at least this share of the events usually bring a new value."""
    odds_ratio: float = 4.0
    """The alternative hypothesis multiplies the odds of a new value by this."""
    decision_threshold: float = 15.0
    slack: float = 0.25
    idle_slack: float = 1.5
    """The slack of a block with fewer than `min_row_count` rows or, during an episode, without an excess."""
    min_block_count: int = 3
    """Increments are clipped so that the CUSUM needs this many blocks to reach the threshold."""
    max_squared_residual: float = 9.0
    """In multiples of the dispersion, which is updated with the clipped value."""
    min_row_count: int = 4
    """A stratum with fewer rows in a block is skipped, unless its CUSUM is positive."""
    warm_up_block_count: int = 12
    memory_block_count: int = 100
    min_outside_ratio: float = 1.5
    """The rows outside a stratum grow if they bring this multiple of their usual new values, plus noise."""
    max_stratum_count: int = 256


class GrowthParameters(msgspec.Struct, frozen=True, kw_only=True):
    sensitivity: float = 1.0
    fast: TimeScale = TimeScale(
        max_event_count=100,
        decision_threshold=6.0,
        min_relative_stddev=0.1,
        autocorrelation_slack=4.0,
        warm_up_aggregate_count=20,
    )
    hourly: TimeScale = TimeScale(
        max_event_count=math.inf,
        decision_threshold=4.5,
        min_relative_stddev=0.04,
        autocorrelation_slack=2.5,
        warm_up_aggregate_count=30,
    )

    strata: StratumParameters = StratumParameters()

    # The CUSUM, in standard deviations.
    min_slack: float = 0.2
    slack_seconds: float = 900
    """The slack is 1. Where new symbols are very rare, it is an aggregate's length divided by this."""
    min_prior_count: float = 0.1
    """Added to the observed and the expected count where new symbols are very rare; otherwise 1 is."""
    saturated_count: float = 0.25
    """New symbols are very rare if an aggregate usually has fewer than this."""
    min_excess: float = 8
    """The rule never fires on fewer new symbols beyond those expected."""
    linear_limit: float = 2.0
    log_scale: float = 1.5
    max_firing_cusum: float = 4.0
    """The cap during an episode, and so about the number of normal aggregates that end it."""
    max_commit_cusum: float = 1.5
    """Above this CUSUM the baseline is not committed, so that growth does not raise its own baseline."""

    # The baseline.
    mean_memory_aggregates: int = 48
    variance_memory_aggregates: int = 100
    variance_memory_seconds: float = DAY_SECONDS
    initial_memory_divisor: int = 4
    """While the history fills, the means cover about this fraction of the aggregates so far."""
    max_residual: float = 2.0
    """Residuals are clipped to this many standard deviations before they update the baseline."""
    ratio_exponent: float = 0.75
    """The Box-Cox exponent that shortens the upper tail of observed / expected."""
    surplus_weight: float = 0.25
    max_short_warm_up_share: float = 0.02
    """Below this share of new symbols, the fast warm-up is counted in steps instead of aggregates."""

    # A field that appears late fires during its warm-up if nearly every event has a new symbol.
    min_late_field_event_count: int = 50
    min_late_field_new_share: float = 0.95

    # Corrections of the expected count.
    min_top_share: float = 0.25
    """From this usual share on, the most frequent symbol may be a bot whose events can stop."""
    has_backlog_correction: bool = True
    forecast_discount_margin: float = 1.1
    """A forecast that has been too high is scaled down to this multiple of what the stream brought."""
    implied_traffic_factor: float = 0.9
    implied_traffic_gain: float = 1.5
    """Known symbols measure traffic roughly: a small difference is ignored, and a large one is rounded up."""
    implied_traffic_relative_error: float = 0.25
    max_repeat_traffic_hours: int = 24
    """Repeat traffic that lasts longer is normal traffic."""

    multiplicity_gain: float = 0.5
    """The decision threshold rises by this times the logarithm of the number of discovered fields."""

    # Deploys.
    max_turnover: float = 2.0
    """More new symbols than this multiple of the window's alphabet are never a replacement."""
    max_replacement_window_seconds: float = 6 * HOUR_SECONDS
    max_recurrence_seconds: float = 600
    """A replacement is testable if the average symbol recurs within this time."""
    max_singleton_share: float = 0.25
    min_expected_recurrences: float = 6
    max_id_recurrence_ratio: float = 0.25
    min_recurring_excess: float = 30
    """Fewer new symbols are not growth if they recur: a release adds a few routes, keys and messages."""
    max_overlap_step_count: int = 10
    autoscaling_margin: float = 1.5
    """Instances may increase by this multiple of the relative increase in traffic."""

    # Scheduled jobs.
    seasonal_periods_seconds: tuple[int, ...] = (HOUR_SECONDS, DAY_SECONDS, WEEK_SECONDS)
    seasonal_tolerance: float = 1 / 48
    """As a fraction of the period."""
    min_steps_per_period: int = 12
    seasonal_excess_factor: float = 2.0
    max_past_episodes: int = 64

    # An episode that lasts this long, in time and in steps, becomes the baseline.
    acceptance_seconds: float = DAY_SECONDS
    acceptance_step_count: int = 12
