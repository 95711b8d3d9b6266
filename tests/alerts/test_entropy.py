import math

import numpy as np
import pytest

RULE, WINDOW = "entropy_shift", 10


def build_stream(create_stream, entropies, get_event_count=lambda _: 50_000, width=0.02):
    stream = create_stream(600)
    for step, entropy in enumerate(entropies):
        interval = {"entropy_low": entropy - width, "entropy_high": entropy + width}
        stream.add_step(
            event_count=get_event_count(step) // WINDOW,
            events=get_event_count(step),
            entropy=entropy,
            **interval,
        )
    return stream


def test_entropy_drop_fires_as_it_enters_the_window_and_resolves(create_stream, rng):
    entropies = np.convolve([8.0] * 200 + [2.0] * 30 + [8.0] * 40, np.ones(WINDOW) / WINDOW, "valid")
    stream = build_stream(create_stream, entropies + rng.normal(0, 0.001, len(entropies)))
    assert stream.get_transition_steps(RULE) == [191, 230]
    assert stream.get_messages(RULE)[0].startswith("Entropy fell to 7.40 nats from its usual 8.00")


def test_small_shift_fires_only_at_higher_sensitivity(create_stream):
    stream = build_stream(create_stream, [5.0] * 200 + [5.4] * 50)
    assert stream.get_transition_steps(RULE) == []
    assert stream.get_transition_steps(RULE, sensitivity=2) == [200]


def test_high_variance_does_not_fire(create_stream, rng):
    entropies = np.convolve(rng.normal(5, 2, 3000), np.ones(WINDOW) / WINDOW, "valid")
    assert build_stream(create_stream, entropies).get_transition_steps(RULE) == []


@pytest.mark.parametrize("traffic", [5, 0.1])
def test_shift_that_volume_explains_does_not_fire(create_stream, traffic):
    def get_event_count(step):
        return round(50_000 * (traffic if 200 <= step < 230 else 1))

    assert (
        build_stream(
            create_stream, [math.log(get_event_count(step)) for step in range(300)], get_event_count
        ).get_transition_steps(RULE)
        == []
    )


def test_shift_within_the_interval_does_not_fire(create_stream):
    assert build_stream(create_stream, [5.0] * 200 + [7.0] * 5, width=2).get_transition_steps(RULE) == []


def test_lasting_shift_is_normal_after_a_day(create_stream):
    assert build_stream(create_stream, [5.0] * 200 + [7.0] * 400 + [3.0]).get_transition_steps(RULE) == [
        200,
        200 + 144,
        600,
    ]
