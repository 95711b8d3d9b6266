import json
import socket
import subprocess
from contextlib import closing

import httpx
import msgspec
import pytest
from prometheus_client.parser import text_string_to_metric_families

from streamrare.checkpoint.migrations.format_1.sinks import migrate_outputs
from streamrare.errors import InputError, RunError
from streamrare.records import RuleStatus
from streamrare.sinks.latest import EXPIRY_STEPS
from streamrare.sinks.prometheus import serve_metrics
from streamrare.sinks.sink import RuntimeMetrics

SPECIAL_CHARACTERS = 'a "b"\\\n}'


def get_samples(text, name, label="group"):
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return {
        sample.labels.get(label): sample.value for sample in samples if sample.name == f"streamrare_{name}"
    }


@pytest.fixture
def prom_path(tmp_path):
    return tmp_path / "streamrare.prom"


def test_the_file_holds_the_latest_step_and_no_symbol(prom_path, open_sink, make_estimate, make_alert):
    sink = open_sink(
        prom_path, metrics=RuntimeMetrics(line_count=12, lag_seconds=1.5, input_drop_counts={"full": 3})
    )
    sink.write(
        [make_estimate(1), make_estimate(2, alphabet_high=None, late=4), make_alert(2, examples=["hunter2"])]
    )
    text = prom_path.read_text()
    assert get_samples(text, "events") == {"": 2}
    assert get_samples(text, "alphabet_high") == {}
    assert get_samples(text, "uncounted_lines", "cause")["late"] == 4
    assert get_samples(text, "alert_firing", "rule") == {"alphabet_growth": 1}
    assert (get_samples(text, "lines_total"), get_samples(text, "lag_seconds")) == ({None: 12}, {None: 1.5})
    assert get_samples(text, "input_drops_total", "reason") == {"full": 3}
    assert "hunter2" not in text
    sink.write([make_alert(3, "resolved")])
    assert get_samples(prom_path.read_text(), "alert_firing") == {"": 0}


def test_a_reader_of_the_file_never_sees_it_change(prom_path, open_sink, make_estimate):
    sink = open_sink(prom_path)
    sink.write([make_estimate(1)])
    with prom_path.open() as reader:
        sink.write([make_estimate(2)])
        assert get_samples(reader.read(), "events") == {"": 1}


def test_a_replay_leaves_its_last_step(prom_path, open_sink, make_estimate):
    with closing(open_sink(prom_path, is_live=False)) as sink:
        sink.write([make_estimate(1), make_estimate(2)])
    with pytest.raises(InputError, match="--overwrite"):
        open_sink(prom_path, is_live=False)
    assert get_samples(prom_path.read_text(), "events") == {"": 2}


def test_a_group_that_stops_reporting_expires(prom_path, open_sink, make_estimate, make_alert):
    sink = open_sink(prom_path)
    sink.write(
        [
            make_estimate(0, group="gone"),
            make_alert(0, "resolved", group="gone"),
            make_estimate(0, monitor="hourly", group="slow"),
        ]
    )
    for step in range(1, EXPIRY_STEPS + 1):
        assert "gone" in get_samples(prom_path.read_text(), "alert_firing")
        sink.write([make_estimate(step, group="busy")])
    assert set(get_samples(prom_path.read_text(), "events")) == {"busy", "slow"}
    assert "gone" not in prom_path.read_text()


def test_what_is_firing_survives_a_restart(prom_path, open_sink, make_estimate, make_alert):
    with closing(open_sink(prom_path)) as sink:
        sink.write([make_estimate(0, group="web"), make_alert(group="web")])
        state = sink.snapshot()
    open_sink(prom_path, state=state).write([make_estimate(step, group="web") for step in range(1, 9)])
    assert get_samples(prom_path.read_text(), "alert_firing") == {"web": 1}


def test_promtool_accepts_the_file_and_the_endpoint(
    prom_path, open_sink, make_estimate, explained_alert, find_program, find_free_port
):
    records = [explained_alert, *(make_estimate(1, group=group) for group in (None, "", SPECIAL_CHARACTERS))]
    open_sink(prom_path).write(records)
    port = find_free_port()
    with closing(serve_metrics(f":{port}", RuntimeMetrics())) as sink:
        sink.write(records)
        served = httpx.get(f"http://127.0.0.1:{port}/metrics").text
    for text in (served, prom_path.read_text()):
        assert set(get_samples(text, "events")) == {"", "(empty)", SPECIAL_CHARACTERS}
        subprocess.run([find_program("promtool"), "check", "metrics"], input=text, text=True, check=True)


def test_prometheus_scrapes_the_endpoint(
    tmp_path, make_estimate, find_program, start_server, find_free_port, wait_until
):
    port = find_free_port()
    job = {"job_name": "streamrare", "static_configs": [{"targets": [f"127.0.0.1:{port}"]}]}
    config = {"global": {"scrape_interval": "200ms"}, "scrape_configs": [job]}
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    with closing(serve_metrics(str(port), RuntimeMetrics())) as sink:
        sink.write([make_estimate(1, group=SPECIAL_CHARACTERS)])
        url = start_server(
            find_program("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"
        )
        with httpx.Client(base_url=url, params={"query": "streamrare_alphabet"}) as client:
            [series] = wait_until(lambda: client.get("/api/v1/query").json()["data"]["result"])
    assert (series["metric"]["group"], series["value"][1]) == (SPECIAL_CHARACTERS, "1234.5")


@pytest.mark.parametrize("prefix", ["", ":", "127.0.0.1:"])
def test_the_endpoint_is_on_loopback_unless_a_host_is_named(prefix, find_free_port):
    with closing(serve_metrics(f"{prefix}{find_free_port()}", RuntimeMetrics())) as sink:
        assert sink._server.server_address[0] == "127.0.0.1"


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(RunError, match=f"{port}.*already in use"):
            serve_metrics(str(port), RuntimeMetrics())


@pytest.mark.parametrize("address", ["", "localhost", "0", "70000", "http://localhost:9464", "a:b"])
def test_a_wrong_address_shows_a_right_one(address):
    with pytest.raises(InputError, match="such as 9464"):
        serve_metrics(address, RuntimeMetrics())


def test_a_backlog_exports_no_series_and_no_alert(prom_path, open_sink, make_estimate, make_alert):
    metrics = RuntimeMetrics(is_caught_up=False)
    sink = open_sink(prom_path, metrics=metrics)
    sink.write([make_estimate(1), make_alert(1)])
    assert "monitor=" not in prom_path.read_text()
    assert get_samples(prom_path.read_text(), "caught_up") == {None: 0}
    metrics.is_caught_up = True
    sink.write([])
    assert get_samples(prom_path.read_text(), "alert_firing") == {"": 1}


def test_gauges_survive_a_restart_until_their_monitor_is_overdue(prom_path, open_sink, make_estimate):
    with closing(open_sink(prom_path)) as sink:
        sink.write([make_estimate(step, monitor=name) for step in (1, 2) for name in ("kept", "removed")])
        assert get_samples(prom_path.read_text(), "new_seen_total", "monitor") == {"kept": 14, "removed": 14}
        state = sink.snapshot()
    sink = open_sink(prom_path, state=state)
    assert get_samples(prom_path.read_text(), "events", "monitor") == {"kept": 2, "removed": 2}
    sink.write([make_estimate(6, monitor="kept")])
    assert get_samples(prom_path.read_text(), "events", "monitor") == {"kept": 6}


def test_the_firing_alerts_of_format_1_are_restored(prom_path, open_sink, make_alert):
    open_sink(prom_path, state=migrate_outputs({"a": msgspec.json.encode([make_alert()])})["a"])
    assert get_samples(prom_path.read_text(), "alert_firing") == {"": 1}


def test_rules_export_their_readiness_numbers_and_masked_explanation(prom_path, open_sink, explained_alert):
    status = RuleStatus(monitor="client", rule="alphabet_growth", is_ready=False, growth_score=0.5)
    open_sink(prom_path, metrics=RuntimeMetrics(rule_statuses=[status])).write([explained_alert])
    text = prom_path.read_text()
    names = ("rule_ready", "growth_score", "alert_observed", "alert_expected")
    assert [get_samples(text, name)[""] for name in names] == [0, 0.5, 412, 36]
    assert "version = cart-2.0" in text
    assert "alice" not in text


def test_two_files_share_no_time_series(tmp_path, open_sink, make_estimate):
    series = []
    for name in ("a.prom", "b.prom"):
        open_sink(tmp_path / name).write([make_estimate(1)])
        lines = (tmp_path / name).read_text().splitlines()
        series.append({line.rpartition(" ")[0] for line in lines if not line.startswith("#")})
    assert len(series[0]) > 7
    assert series[0].isdisjoint(series[1])
