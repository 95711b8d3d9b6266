RULE, HOUR_SECONDS, STEPS_PER_DAY = "silence", 3600, 1440


def build_stream(create_stream, lines, seconds=60):
    stream = create_stream(seconds)
    for count in lines:
        stream.add_step(line_count=int(count))
    return stream


def test_busy_input_fires_after_three_silent_steps(create_stream):
    stream = build_stream(create_stream, [500] * 30 + [0] * 10 + [500])
    assert list(zip(stream.get_transition_steps(RULE), stream.get_messages(RULE), strict=True)) == [
        (32, "No line has arrived for 3 minutes, on an input that usually has some in every step."),
        (40, "Lines are arriving again after 10 minutes of silence."),
    ]


def test_empty_minutes_are_usual_on_a_blog_and_an_outage_is_not(create_stream, rng):
    lines = rng.poisson(1.2, 20 * STEPS_PER_DAY)
    lines[25_000:25_120] = 0
    fired, resolved = build_stream(create_stream, lines).get_transition_steps(RULE)
    assert 25_005 < fired < 25_040
    assert 25_120 <= resolved < 25_130


def test_outages_do_not_become_usual(create_stream):
    lines = [100] * (14 * STEPS_PER_DAY)
    starts = [1000, 4500, 9000, 16_000]
    for start in starts:
        lines[start : start + 600] = [0] * 600
    fired = build_stream(create_stream, lines).get_transition_steps(RULE)[::2]
    assert [0 < step - start < 15 for step, start in zip(fired, starts, strict=True)] == [True] * 4


def test_nights_and_weekends_are_learned_and_an_outage_at_noon_still_fires(create_stream, rng):
    lines = []
    for day in range(35):
        start_step, end_step = rng.integers(45, 52), rng.integers(102, 114)
        lines += [day % 7 < 5 and start_step <= step < end_step for step in range(144)]
    noon = 30 * 144 + 72
    lines[noon : noon + 30] = [False] * 30
    fired = build_stream(create_stream, lines, seconds=600).get_transition_steps(RULE)[::2]
    [late] = [step for step in fired if step > 14 * 144]
    assert noon < late < noon + 30
    assert len(fired) <= 6


def test_input_without_any_line_fires_after_an_hour(create_stream):
    stream = build_stream(create_stream, [0] * 100)
    assert stream.get_transition_steps(RULE) == [60]
    assert "since the monitor started" in stream.get_messages(RULE)[0]


def test_unusable_lines_are_not_silence(create_stream):
    stream = build_stream(create_stream, [500] * 30)
    for _ in range(30):
        stream.add_step(line_count=500, unusable_line_count=500)
    assert stream.get_transition_steps(RULE) == []
