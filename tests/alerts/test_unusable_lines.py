import pytest

RULE = "unusable_lines"


def build_stream(create_stream, rng, shares, lines=1000):
    stream = create_stream(60)
    for share in shares:
        count = int(rng.poisson(lines))
        stream.add_step(line_count=count, unusable_line_count=int(rng.binomial(count, share)))
    return stream


@pytest.mark.parametrize("lines", [3, 1000, 6_000_000])
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.9])
def test_steady_share_does_not_fire(create_stream, rng, share, lines):
    assert build_stream(create_stream, rng, [share] * 3000, lines).get_transition_steps(RULE) == []


def test_format_change_fires_immediately_and_resolves_when_fixed(create_stream, rng):
    stream = build_stream(create_stream, rng, [0] * 50)
    for unusable in [800] * 10 + [0] * 10:
        stream.add_step(line_count=1000, unusable_line_count=unusable)
    assert stream.get_transition_steps(RULE) == [50, 62]
    assert stream.get_messages(RULE)[0] == (
        "800 of the 1,000 lines in the last 60 seconds (80%) could not be counted, "
        "against at most 0% usually."
    )


def test_gradual_rollout_fires(create_stream, rng):
    [fired] = build_stream(
        create_stream, rng, [0.01] * 50 + [minute / 300 for minute in range(300)]
    ).get_transition_steps(RULE)
    assert 100 < fired < 150


def test_rule_fires_on_a_quiet_log_and_where_most_lines_lack_the_field(create_stream, rng):
    [fired] = build_stream(create_stream, rng, [0.02] * 1000 + [1] * 100, lines=3).get_transition_steps(RULE)
    assert 1000 < fired < 1070
    assert build_stream(create_stream, rng, [0.9] * 100 + [1] * 10).get_transition_steps(RULE) == [100]


def test_partial_loss_is_accepted_after_a_day_and_total_loss_never(create_stream, rng):
    assert build_stream(create_stream, rng, [0] * 50 + [0.5] * 3000).get_transition_steps(RULE) == [
        50,
        50 + 1440,
    ]
    assert build_stream(create_stream, rng, [0] * 50 + [1] * 3000).get_transition_steps(RULE) == [50]


def test_repeated_incidents_all_fire(create_stream, rng):
    assert build_stream(create_stream, rng, ([0] * 50 + [1] * 10) * 8).get_transition_steps(RULE)[
        ::2
    ] == list(range(50, 480, 60))


def test_input_that_was_never_usable_fires_without_warm_up(create_stream, rng):
    assert build_stream(create_stream, rng, [1] * 20 + [0] * 20).get_transition_steps(RULE) == [0, 22]
