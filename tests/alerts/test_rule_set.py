"""The contract that every rule meets, and the settings that choose the rules."""

import msgspec
import numpy as np
import pytest

from streamrare.alerts.formatting import format_message
from streamrare.alerts.registry import RULES, Scope
from streamrare.alerts.rule import ErrorTemplate, Reason
from streamrare.alerts.rule_set import RuleSet
from streamrare.alerts.settings import AlertSettings
from streamrare.alerts.state import RuleSetState
from streamrare.errors import InputError

THRESHOLD = "events > 1200"
EVERY_SCOPE = ~Scope(0)
FIRST_ANOMALY_STEP = 60


@pytest.fixture(scope="module")
def observations(create_stream):
    """Hourly steps in which every rule fires once and resolves."""
    rng, counted, stream = np.random.default_rng(7), create_stream(3600), create_stream(3600)
    for hour in range(160):
        known = rng.integers(0, 50, 1000 * (not 130 <= hour < 140))
        counted.count_step(np.append(known, rng.integers(10**6, 10**9, 300 * (60 <= hour < 65))))
        stream.add_step(
            counted.observations[-1].new_symbols,
            unusable_line_count=700 * (80 <= hour < 85),
            entropy=4.0 - 2 * (100 <= hour < 105),
            error_templates=[ErrorTemplate(key=7, occurrence_count=4)] * (hour == 60),
        )
    return stream.observations


@pytest.fixture(params=[*RULES, THRESHOLD])
def settings(request):
    return AlertSettings((request.param,)) if request.param in RULES else AlertSettings((), 1, (THRESHOLD,))


def restore_rule_set(rule_set, settings):
    state = msgspec.msgpack.decode(msgspec.msgpack.encode(rule_set.snapshot()), type=RuleSetState)
    return RuleSet(settings, EVERY_SCOPE, state)


def evaluate_steps(rule_set, observations):
    return [change for observation in observations for change in rule_set.evaluate_step(observation)]


def test_rule_fires_then_resolves_with_numbers_and_a_message(settings, observations):
    rule_set = RuleSet(settings, EVERY_SCOPE)
    assert evaluate_steps(rule_set, observations[:FIRST_ANOMALY_STEP]) == []
    [(name, firing), (_, resolved)] = evaluate_steps(rule_set, observations[FIRST_ANOMALY_STEP:])
    assert (firing.is_firing, resolved.is_firing) == (True, False)
    assert firing.score >= 1
    assert abs(firing.observed - firing.expected) > 1
    assert format_message(name, firing) != format_message(name, resolved)


def test_restore_at_every_step_changes_nothing(settings, observations):
    uninterrupted, restored = RuleSet(settings, EVERY_SCOPE), RuleSet(settings, EVERY_SCOPE)
    for observation in observations:
        restored = restore_rule_set(restored, settings)
        assert restored.evaluate_step(observation) == uninterrupted.evaluate_step(observation)
        assert list(restored.iterate_readiness(3600)) == list(uninterrupted.iterate_readiness(3600))
    assert restored.snapshot() == uninterrupted.snapshot()


def test_snapshot_shares_no_state_with_a_rule_set(settings, observations):
    rule_set = RuleSet(settings, EVERY_SCOPE)
    state = rule_set.snapshot()
    encoded = msgspec.json.encode(state)
    evaluate_steps(rule_set, observations)
    evaluate_steps(RuleSet(settings, EVERY_SCOPE, state), observations)
    assert msgspec.json.encode(state) == encoded != msgspec.json.encode(rule_set.snapshot())


def test_unknown_key_in_a_rule_state_is_rejected(settings):
    stored = msgspec.to_builtins(RuleSet(settings, EVERY_SCOPE).snapshot())
    next(iter(stored["rules"].values()))["renamed"] = 1
    with pytest.raises(msgspec.ValidationError, match="renamed"):
        msgspec.convert(stored, RuleSetState)


def test_readiness_predicts_the_end_of_the_warm_up(settings, observations):
    rule_set, history = RuleSet(settings, EVERY_SCOPE), []
    for observation in observations[:FIRST_ANOMALY_STEP]:
        rule_set.evaluate_step(observation)
        history += [readiness for _, readiness in rule_set.iterate_readiness(3600)]
    ready_index = [readiness.is_ready for readiness in history].index(True)
    assert all(
        readiness.is_ready and readiness.seconds_until_ready is None for readiness in history[ready_index:]
    )
    for index in range(3, ready_index):
        assert history[index].seconds_until_ready == pytest.approx((ready_index - index) * 3600, abs=3600)


def test_firing_rule_resolves_when_it_is_no_longer_configured(settings, observations):
    rule_set, remaining = RuleSet(settings, EVERY_SCOPE), iter(observations)
    [(name, _)] = next(filter(None, map(rule_set.evaluate_step, remaining)))
    rule_set = restore_rule_set(rule_set, AlertSettings(()))
    assert [(rule, change.reason) for rule, change in evaluate_steps(rule_set, remaining)] == [
        (name, Reason.RULE_REMOVED)
    ]


@pytest.mark.parametrize(
    ("scope", "expected"),
    [
        (Scope.SYMBOLS, {"alphabet_growth", "entropy_shift", THRESHOLD}),
        (Scope.LINES, {"silence", "unusable_lines", "late < 1"}),
    ],
)
def test_only_the_rules_of_the_scope_run(observations, scope, expected):
    rule_set = RuleSet(AlertSettings(thresholds=(THRESHOLD, "late < 1")), scope)
    assert {name for name, _ in evaluate_steps(rule_set, observations)} == expected


def test_value_that_oscillates_around_a_threshold_fires_once(create_stream):
    stream, thresholds = create_stream(60), ("Alphabet>5,000", "alphabet > 5e3")
    for alphabet in (4000, 5000, 5001, 4990, 5010, 4990, None, 4000, 4000):
        stream.add_step(events=10, alphabet=alphabet)
    assert stream.get_transition_steps("none", thresholds=thresholds) == [2, 7]
    assert stream.get_messages(thresholds=thresholds) == [
        "The value of alphabet is 5,001, above the limit of 5,000.",
        "The value of alphabet is 4,000, no longer above 5,000.",
    ]


def test_rule_names_ignore_case_hyphens_and_duplicates():
    assert AlertSettings(("Silence", " alphabet-growth", "silence")).rules == ("alphabet_growth", "silence")
    assert AlertSettings(("None",)).rules == ()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rules": ("growth",)}, "no rule 'growth'.*alphabet_growth"),
        ({"rules": ("none", "silence")}, "cannot be combined"),
        ({"sensitivity": 0}, "from 0.1 to 10"),
        ({"sensitivity": float("nan")}, "from 0.1 to 10"),
        ({"thresholds": ("alphabet",)}, "as in 'alphabet > 5000'"),
        ({"thresholds": ("alphabet = 3",)}, "one of > >= < <="),
        ({"thresholds": ("method > 3",)}, "no numeric field.*unseen_mass"),
        ({"thresholds": ("entropy > 0,500",)}, "plain number"),
        ({"thresholds": ("entropy > nan",)}, "plain number"),
    ],
)
def test_invalid_settings_name_the_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        AlertSettings(**arguments)
