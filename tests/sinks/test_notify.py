import html
import json
import logging
import re
import threading
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import msgspec
import pytest

from streamrare.checkpoint.migrations.format_1.sinks import migrate_notifier
from streamrare.errors import InputError
from streamrare.sinks.notify.notifier import Notifier
from streamrare.sinks.notify.worker import Clock, DeliveryPolicy
from streamrare.sinks.sink import RuntimeMetrics

FAST_POLICY = DeliveryPolicy(
    initial_backoff_seconds=0.01,
    max_backoff_seconds=0.02,
    max_server_error_attempts=10_000,
    shutdown_timeout_seconds=30,
)
SECRET = "T000/B000/s3cr3t"


class MockReceiver(ThreadingHTTPServer):
    """Gives the `responses` in turn, then 200. Hangs while `responsive` is clear."""

    def __init__(self, port, responses):
        super().__init__(("127.0.0.1", port), Handler)
        self.responses, self.request_times, self.accepted = list(responses), [], []
        self.responsive = threading.Event()
        self.responsive.set()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def get_transitions(self):
        return [(body["group"], body["state"]) for body in self.accepted]

    def handle_error(self, request, client_address):
        """A client that gave up waiting has closed its end."""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.request_times.append(time.time())
        self.server.responsive.wait()
        status, header = self.server.responses.pop(0) if self.server.responses else (200, "")
        if status == 200:
            self.server.accepted.append(body)
        self.send_response(status)
        self.send_header("Location" if status // 100 == 3 else "Retry-After", header)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def set_url(monkeypatch):
    def set_variable(target, port):
        monkeypatch.setenv(f"STREAMRARE_{target.upper()}_URL", f"http://127.0.0.1:{port}/{SECRET}")

    return set_variable


@pytest.fixture
def start_receiver(set_url):
    receivers = []

    def start_server(target="webhook", responses=(), port=0):
        receivers.append(MockReceiver(port, responses))
        set_url(target, receivers[-1].server_port)
        return receivers[-1]

    yield start_server
    for server in receivers:
        server.responsive.set()
        server.shutdown()
        server.server_close()


@pytest.fixture
def metrics():
    return RuntimeMetrics()


@pytest.fixture
def create_notifier(metrics):
    def create_instance(*targets, send_values=False, state=None, clock=None, **policy):
        options = {"metrics": metrics, "send_values": send_values, "state": state}
        return Notifier(targets or ["webhook"], policy=replace(FAST_POLICY, **policy), clock=clock, **options)

    return create_instance


def send_alerts(notifier, *alerts):
    notifier.submit(alerts)
    notifier.release()
    return notifier


class FakeClock(Clock):
    """Sleeping advances the time at once."""

    def __init__(self):
        self.now, self.sleeps = time.time() // 1, []

    def get_time(self):
        return self.now

    def sleep(self, seconds, interrupt):
        self.sleeps.append(seconds)
        self.now += seconds


@pytest.mark.parametrize(
    ("send_values", "examples"), [(False, ["/user/<digits>"]), (True, ["/user/1", "/user/2"])]
)
def test_a_webhook_gets_the_record(start_receiver, create_notifier, make_alert, send_values, examples):
    webhook = start_receiver()
    send_alerts(create_notifier(send_values=send_values), make_alert(examples=["/user/1", "/user/2"])).close()
    assert webhook.accepted == [
        {
            "type": "alert",
            "time": "2026-01-01T00:00:00Z",
            "monitor": "client",
            "group": None,
            "rule": "alphabet_growth",
            "state": "firing",
            "message": "412 new values where 36 were expected.",
            "examples": examples,
            **dict.fromkeys(("observed", "expected", "shape", "shape_share")),
            "explanation": [],
            "related": [],
        }
    ]


def test_slack_gets_a_burst_as_few_messages_of_plain_text(start_receiver, create_notifier, make_alert):
    slack = start_receiver("slack")
    alerts = [make_alert(group=f"<!channel> {index}", examples=["a&b", "<" * 999] * 5) for index in range(12)]
    send_alerts(create_notifier("slack", send_values=True, clock=FakeClock()), *alerts).close()
    assert [len(message["blocks"]) for message in slack.accepted] == [10, 2]
    assert "<" not in json.dumps(slack.accepted)
    block = slack.accepted[0]["blocks"][0]["text"]
    assert block["type"] == "plain_text"
    assert "[&lt;!channel&gt; 0]" in block["text"]
    assert "a&amp;b" in block["text"]
    assert len(block["text"]) <= 3000


def test_nothing_is_sent_before_its_release_and_a_restart_sends_it_once(
    start_receiver, create_notifier, make_alert, wait_until
):
    webhook = start_receiver()
    first = create_notifier(send_values=True)
    first.submit([make_alert(examples=["hunter2"])])
    first.close()
    assert not webhook.request_times

    second = create_notifier(state=first.snapshot())
    wait_until(second.needs_checkpoint)
    state = second.snapshot()
    assert not second.needs_checkpoint()
    second.close()
    send_alerts(create_notifier(state=state), make_alert(1), make_alert(2, "resolved")).close()
    assert webhook.get_transitions() == [(None, "firing"), (None, "resolved")]
    assert webhook.accepted[0]["examples"] == ["<token>"]


def test_a_repeated_transition_is_not_sent(start_receiver, create_notifier, make_alert):
    webhook = start_receiver()
    changes = [("a", "resolved"), ("b", "firing"), ("b", "firing"), ("b", "resolved"), ("b", "firing")]
    send_alerts(
        create_notifier(), *(make_alert(state=state, group=group) for group, state in changes)
    ).close()
    assert webhook.get_transitions() == [("b", "firing"), ("b", "resolved"), ("b", "firing")]


def test_a_receiver_that_was_down_gets_every_transition_in_order(
    start_receiver, create_notifier, make_alert, metrics, set_url, find_free_port, wait_until, caplog
):
    caplog.set_level(logging.DEBUG)
    set_url("webhook", port := find_free_port())
    notifier = send_alerts(create_notifier(), make_alert(), make_alert(1, "resolved"))
    wait_until(lambda: metrics.failed_delivery_count >= 3)
    webhook = start_receiver(port=port, responses=[(503, "")])
    notifier.close()
    assert webhook.get_transitions() == [(None, "firing"), (None, "resolved")]
    assert caplog.messages == [
        "Cannot notify webhook: the connection failed (Connection refused); will keep trying",
        "Notifying webhook works again",
    ]


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_honoured(start_receiver, create_notifier, make_alert, as_date):
    clock = FakeClock()
    slack = start_receiver(
        "slack", responses=[(429, formatdate(clock.now + 90, usegmt=True) if as_date else "90")]
    )
    send_alerts(create_notifier("slack", clock=clock), make_alert()).close()
    assert (len(slack.accepted), clock.sleeps) == (1, [90])


def test_a_hanging_receiver_blocks_neither_another_nor_the_exit(
    start_receiver, create_notifier, make_alert, wait_until, metrics
):
    slack, webhook = start_receiver("slack"), start_receiver()
    slack.responsive.clear()
    notifier = send_alerts(
        create_notifier("slack", "webhook", shutdown_timeout_seconds=0.05, timeout_seconds=600), make_alert()
    )
    wait_until(lambda: webhook.accepted and slack.request_times and notifier.needs_checkpoint())
    notifier.close()
    outboxes = json.loads(notifier.snapshot())["outboxes"]
    assert (len(outboxes["slack"]["pending"]), len(outboxes["webhook"]["pending"])) == (1, 0)


@pytest.mark.parametrize(("responses", "failures"), [([(500, "soon")] * 3, 3), ([(400, "")], 1)])
def test_retries_end_and_the_next_alert_is_sent(
    start_receiver, create_notifier, make_alert, metrics, caplog, responses, failures
):
    webhook = start_receiver(responses=responses)
    send_alerts(
        create_notifier(max_server_error_attempts=3),
        make_alert(group="lost"),
        make_alert(1, "resolved", group="lost"),
        make_alert(group="b"),
    ).close()
    assert webhook.get_transitions() == [("b", "firing")]
    assert metrics.failed_delivery_count == failures
    assert "Gave up a notification to webhook: it answered" in caplog.text


def test_a_timeout_is_a_failure(start_receiver, create_notifier, make_alert, caplog, wait_until):
    start_receiver().responsive.clear()
    notifier = send_alerts(create_notifier(timeout_seconds=0.1, shutdown_timeout_seconds=0), make_alert())
    wait_until(lambda: "no response within 0.1 s" in caplog.text)
    notifier.close()


def test_a_full_queue_keeps_the_newest(start_receiver, create_notifier, make_alert, metrics, caplog):
    webhook = start_receiver()
    send_alerts(create_notifier(max_queue_size=2), *(make_alert(group=group) for group in "abcde")).close()
    assert webhook.get_transitions() == [("d", "firing"), ("e", "firing")]
    assert (metrics.failed_delivery_count, len(caplog.messages)) == (3, 1)


@pytest.mark.parametrize("url", ["", f"example.invalid/{SECRET}", f"http://127.0.0.1:port/{SECRET}"])
def test_a_missing_or_wrong_url_names_the_variable_and_not_its_value(create_notifier, monkeypatch, url):
    monkeypatch.setenv("STREAMRARE_SLACK_URL", url)
    with pytest.raises(InputError, match="STREAMRARE_SLACK_URL") as error:
        create_notifier("slack")
    assert SECRET not in str(error.value)
    assert error.value.__context__ is None


def test_a_url_given_as_the_target_is_not_repeated(create_notifier):
    with pytest.raises(InputError, match="alertmanager, slack, webhook") as error:
        create_notifier(f"http://127.0.0.1/{SECRET}")
    assert "s3cr3t" not in str(error.value)


def test_an_outage_is_retried_without_limit(start_receiver, create_notifier, make_alert):
    webhook, clock = start_receiver(responses=[(503, "")] * 5), FakeClock()
    policy = {"max_server_error_attempts": 2, "initial_backoff_seconds": 1, "max_backoff_seconds": 5}
    send_alerts(create_notifier(clock=clock, **policy), make_alert()).close()
    assert (len(webhook.accepted), clock.sleeps) == (1, [1, 2, 4, 5, 5])


@pytest.mark.parametrize(("status", "failure_count"), [(307, 0), (308, 0), (302, 1)])
def test_only_a_redirect_that_keeps_the_body_is_followed(
    start_receiver, create_notifier, make_alert, metrics, status, failure_count
):
    webhook = start_receiver(responses=[(status, "/moved")])
    send_alerts(create_notifier(), make_alert()).close()
    assert (webhook.get_transitions(), metrics.failed_delivery_count) == ([(None, "firing")], failure_count)


@pytest.mark.parametrize("status", [403, 404, 410])
def test_slack_is_not_retried_after_a_permanent_error_and_gets_one_message_a_second(
    start_receiver, create_notifier, make_alert, metrics, status
):
    slack, clock = start_receiver("slack", responses=[(status, "")]), FakeClock()
    send_alerts(create_notifier("slack", clock=clock), *(make_alert(group=str(n)) for n in range(25))).close()
    assert [len(message["blocks"]) for message in slack.accepted] == [10, 5]
    assert (clock.sleeps, metrics.dropped_notification_count) == ([1, 1], 10)


def test_only_enumerations_and_shapes_are_sent(start_receiver, create_notifier, explained_alert):
    slack, webhook = start_receiver("slack"), start_receiver()
    alerts = [
        msgspec.structs.replace(explained_alert, group=f"{name}@example.org") for name in ("ann", "bob")
    ]
    notifier = send_alerts(create_notifier("slack", "webhook"), *alerts)
    notifier.close()
    assert html.unescape(slack.accepted[0]["blocks"][0]["text"]["text"]).splitlines()[2:] == [
        "98% are like `/cart/orders/<digits>`. All have `version = cart-2.0` (usually 0%) "
        "and `service = cart` (usually 17%). 60% have `user = <word>` (usually 1%). Also affected: url."
    ]
    assert len({body["group"] for body in webhook.accepted}) == 2
    assert not re.search("alice|4711|example.org", f"{slack.accepted}{webhook.accepted}{notifier.snapshot()}")


def test_a_backlog_is_history_in_the_first_run_and_is_delivered_after_a_restart(
    start_receiver, create_notifier, make_alert, metrics
):
    webhook, state = start_receiver(), None
    for group in ("first", "second"):
        metrics.is_caught_up = False
        episode = [make_alert(group=group), make_alert(1, "resolved", group=group)]
        notifier = send_alerts(create_notifier(state=state), *episode, make_alert(2, group=f"{group} open"))
        notifier.close()
        assert not notifier.needs_checkpoint()
        notifier = create_notifier(state=notifier.snapshot())  # restarted during the catch-up
        metrics.is_caught_up = True
        assert notifier.needs_checkpoint()
        send_alerts(notifier).close()
        state = notifier.snapshot()
    assert webhook.get_transitions() == [
        ("first open", "firing"),
        ("second", "firing"),
        ("second", "resolved"),
        ("second open", "firing"),
    ]


def test_the_outbox_of_format_1_is_redacted_and_delivered(start_receiver, create_notifier):
    alert = {"type": "alert", "time": "2026-01-01T00:00:00Z", "monitor": "path", "rule": "r", "message": "m"}
    alert |= {"group": "ann@example.org", "examples": ["/reset/s3cr3tZq"], "state": "firing"}
    ledger = {"firing": [alert], "waiting": [alert | {"state": "resolved"}, alert]}
    state = migrate_notifier(json.dumps({"values": True, "ledgers": {"webhook": ledger}}).encode())
    assert not re.search(b"s3cr3t|ann@", state)
    webhook = start_receiver()
    create_notifier(send_values=True, state=state).close()
    assert [body["state"] for body in webhook.accepted] == ["resolved", "firing"]


def test_a_resolved_alert_is_resent_to_alertmanager_for_15_minutes(
    start_receiver, create_notifier, make_alert, wait_until
):
    alertmanager, clock = start_receiver("alertmanager"), FakeClock()
    notifier = send_alerts(
        create_notifier("alertmanager", clock=clock, resend_interval_seconds=0.01), make_alert()
    )
    wait_until(notifier.needs_checkpoint)
    send_alerts(notifier, make_alert(1, "resolved"))
    end = datetime.fromtimestamp(clock.now, UTC).isoformat().replace("+00:00", "Z")
    wait_until(lambda: sum(body[0]["endsAt"] == end for body in alertmanager.accepted) >= 3)
    clock.now += 901
    wait_until(lambda: not json.loads(notifier.snapshot())["outboxes"]["alertmanager"]["sent"])
    notifier.close()


@pytest.fixture
def start_alertmanager(tmp_path, find_program, start_server, start_receiver):
    """Returns its URL, and the mock receiver that it notifies."""

    def start_instance(port=None):
        webhook = start_receiver()
        receivers = [
            {"name": "hook", "webhook_configs": [{"url": f"http://127.0.0.1:{webhook.server_port}"}]}
        ]
        route = {"receiver": "hook", "group_wait": "1s", "group_interval": "1s"}
        config = tmp_path / f"{webhook.server_port}.yml"
        config.write_text(json.dumps({"route": route, "receivers": receivers}))
        options = (f"--config.file={config}", f"--storage.path={config.stem}", "--cluster.listen-address=")
        return start_server(
            find_program("prometheus-alertmanager", "alertmanager"), *options, port=port
        ), webhook

    return start_instance


def test_each_alertmanager_notifies_of_an_alert_that_resolved_during_its_outage(
    create_notifier,
    explained_alert,
    make_alert,
    metrics,
    start_alertmanager,
    find_free_port,
    monkeypatch,
    wait_until,
):
    url, first_webhook = start_alertmanager()
    port = find_free_port()
    monkeypatch.setenv("STREAMRARE_ALERTMANAGER_URL", f"{url}, http://127.0.0.1:{port}")
    firing = msgspec.structs.replace(explained_alert, time=datetime.now(UTC) + timedelta(hours=1))
    notifier = send_alerts(create_notifier("alertmanager", max_backoff_seconds=0.3), firing)
    wait_until(lambda: first_webhook.accepted and metrics.failed_delivery_count)
    send_alerts(notifier, make_alert(1, "resolved"))
    _, second_webhook = start_alertmanager(port)
    wait_until(lambda: second_webhook.accepted and first_webhook.accepted[-1]["status"] == "resolved")
    notifier.close()
    [alert] = second_webhook.accepted[0]["alerts"]
    assert (alert["status"], alert["annotations"]["observed"]) == ("firing", "412")
    assert "`version = cart-2.0`" in alert["annotations"]["description"]


def test_alertmanager_sees_an_alert_fire_stay_alive_and_resolve(
    create_notifier, make_alert, metrics, start_alertmanager, monkeypatch, wait_until
):
    monkeypatch.setenv("STREAMRARE_ALERTMANAGER_URL", f"{(url := start_alertmanager()[0])}/")

    def get_active_alerts():
        return {one["labels"].get("group"): one for one in httpx.get(f"{url}/api/v2/alerts").json()}

    ahead = make_alert(group="ahead", time=datetime.now(UTC) + timedelta(hours=2))
    notifier = send_alerts(
        create_notifier("alertmanager", resend_interval_seconds=0.05), make_alert(examples=["/user/7"]), ahead
    )
    first = wait_until(lambda: get_active_alerts().get(None))
    assert (first["labels"]["alertname"], first["labels"]["monitor"]) == ("alphabet_growth", "client")
    assert first["annotations"] == {"summary": make_alert().message, "examples": "/user/<digits>"}
    assert first["startsAt"] == "2026-01-01T00:00:00.000Z"
    wait_until(lambda: get_active_alerts()[None]["endsAt"] > first["endsAt"])
    notifier.close()

    stopped = get_active_alerts()[None]
    notifier = create_notifier("alertmanager", state=notifier.snapshot())
    wait_until(lambda: get_active_alerts()[None]["endsAt"] > stopped["endsAt"])
    send_alerts(notifier, make_alert(5, "resolved")).close()
    wait_until(lambda: set(get_active_alerts()) == {"ahead"})
    assert metrics.failed_delivery_count == 0
