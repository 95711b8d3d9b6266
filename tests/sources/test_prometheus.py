import contextlib
import gzip
import http.server
import shutil
import ssl
import subprocess
import threading
import time
from pathlib import Path

import httpx
import pytest

from streamrare.errors import InputError, RunError
from streamrare.sources.prometheus import client, scraper

EXPOSITION = rb"""# HELP requests Requests.
# TYPE requests counter
requests{route="/a",code="200"} 3
requests{route="say \"hi\", \\ }\n",code=""} NaN 1700000000000

# TYPE latency histogram
latency_bucket{le="+Inf"} 1
up 1
"""
EXPECTED_ROWS = [
    {
        "metric": "requests",
        "series": 'requests{code="200",route="/a"}',
        "labels.code": "200",
        "labels.route": "/a",
    },
    {
        "metric": "requests",
        "series": r'requests{route="say \"hi\", \\ }\n"}',
        "labels.route": 'say "hi", \\ }\n',
    },
    {"metric": "latency_bucket", "series": 'latency_bucket{le="+Inf"}', "labels.le": "+Inf"},
    {"metric": "up", "series": "up{}"},
]


class ExporterHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Authorization"]))
        self.send_response(self.server.status)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.end_headers()
        with contextlib.suppress(OSError):
            self.wfile.write(self.server.body)
            while self.server.is_endless:
                self.wfile.write(b"\n")
                time.sleep(0.02)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def exporter():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), ExporterHandler) as server:
        server.requests, server.status, server.body, server.is_endless = [], 200, EXPOSITION, False
        server.url = f"prometheus://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.is_endless = False
        server.shutdown()


def scrape_rows(driver, after_seconds=0):
    """Advance the clock, and return the rows that become available, without their nulls."""
    driver.now += after_seconds
    driver.tables.clear()
    [partition] = driver.source.list_partitions()
    while driver.read_chunk(partition):
        pass
    assert partition.is_current()
    rows = [row for table in driver.tables for row in table.to_pylist()]
    return [{name: value for name, value in row.items() if value is not None} for row in rows]


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_each_series_is_a_row_at_the_time_of_the_scrape(exporter, follow_inputs, compress):
    exporter.body = compress(EXPOSITION)
    driver = follow_inputs(exporter.url)
    assert scrape_rows(driver) == EXPECTED_ROWS
    assert driver.times_ms == [int(1000 * driver.now)] * 4
    assert exporter.requests == [("/metrics", None)]


def test_each_step_has_one_scrape_even_across_a_restart(exporter, follow_inputs):
    driver = follow_inputs(exporter.url, step_seconds=10)
    driver.now = 1_800_000_001
    assert [len(scrape_rows(driver, seconds)) for seconds in (0, 8, 1, -2, 3)] == [4, 0, 4, 0, 0]
    driver.resume_from(driver.close_source())
    assert [len(scrape_rows(driver, seconds)) for seconds in (1, 10, 30)] == [0, 4, 4]
    assert driver.source.get_drop_counts() == {"scrape_failed": 0, "scrape_missed": 2}


def test_a_later_failure_is_counted_and_retried_with_one_warning(exporter, follow_inputs, caplog):
    driver = follow_inputs(f"{exporter.url}/federate?key=hunter2")
    scrape_rows(driver)
    state = driver.close_source()
    exporter.status = 503
    driver.resume_from(state)
    assert scrape_rows(driver, 60) + scrape_rows(driver, 60) == []
    exporter.status = 200
    assert scrape_rows(driver, 60) == EXPECTED_ROWS
    assert driver.source.get_drop_counts()["scrape_failed"] == 2
    assert caplog.text.count("HTTP status 503") == 1
    assert "hunter2" not in caplog.text + repr(state)


@pytest.mark.parametrize(
    ("attribute", "value", "cause"),
    [
        ("status", 404, "HTTP status 404"),
        ("status", 401, "STREAMRARE_PROMETHEUS_TOKEN"),
        ("body", b"up 1\n<html>hunter2</html>\n", "line 2 is not in Prometheus's text format"),
        ("body", b'up{a="hunter2} 1\n', "line 1 is not"),
        ("body", b"u" * 70_000 + b" 1\n", "line 1 exceeds"),
        ("body", b"up 1\n" * 300_000, "limit of 1 MiB"),
        ("body", gzip.compress(b"up 1\n" * 300_000), "limit of 1 MiB"),
        ("body", gzip.compress(EXPOSITION)[:-10], "truncated"),
    ],
    ids=range(8),
)
def test_a_first_scrape_that_fails_names_the_cause(
    exporter, follow_inputs, monkeypatch, attribute, value, cause
):
    monkeypatch.setattr(client, "MAX_RESPONSE_BYTES", 1 << 20)
    setattr(exporter, attribute, value)
    with pytest.raises(RunError, match=cause) as failure:
        scrape_rows(follow_inputs(exporter.url))
    assert "hunter2" not in str(failure.value)


def test_a_response_that_never_ends_times_out(exporter, follow_inputs, monkeypatch):
    monkeypatch.setattr(scraper, "MAX_TIMEOUT_SECONDS", 0.3)
    exporter.is_endless = True
    with pytest.raises(RunError, match=r"within 0\.3 seconds"):
        scrape_rows(follow_inputs(exporter.url))


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"TOKEN": "abc"}, "Bearer abc"),
        ({"TOKEN_FILE": "token"}, "Bearer def"),
        ({"USERNAME": "Aladdin", "PASSWORD": "open sesame"}, "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ=="),
    ],
)
def test_credentials_come_from_the_environment(
    exporter, follow_inputs, monkeypatch, tmp_path, variables, expected
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "token").write_text("def\n")
    for name, value in variables.items():
        monkeypatch.setenv(f"STREAMRARE_PROMETHEUS_{name}", value)
    scrape_rows(follow_inputs(exporter.url))
    assert exporter.requests == [("/metrics", expected)]


@pytest.mark.parametrize(
    "location", ["me:hunter2@127.0.0.1:1/metrics", "", "127.0.0.1:hunter2", "127.0.0.1:99999"]
)
def test_a_malformed_url_is_rejected_without_repeating_it(follow_inputs, location):
    with pytest.raises(InputError, match="Prometheus") as failure:
        follow_inputs(f"prometheus://{location}")
    assert "hunter2" not in str(failure.value)


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_https_verifies_the_certificate(exporter, follow_inputs, tmp_path, monkeypatch):
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        ["openssl", *request.split(), "-keyout", "key", "-out", "cert"],
        cwd=tmp_path,
        check=True,
        capture_output=True,
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    exporter.socket = context.wrap_socket(exporter.socket, server_side=True)
    url = exporter.url.replace("://", "+https://")
    with pytest.raises(RunError, match="certificate verify failed"):
        scrape_rows(follow_inputs(url))
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
    assert scrape_rows(follow_inputs(url)) == EXPECTED_ROWS


@pytest.mark.skipif(not shutil.which("prometheus"), reason="Prometheus is not installed")
def test_federation_gives_the_series_that_prometheus_lists(exporter, follow_inputs, find_free_port, tmp_path):
    exporter.body = EXPOSITION.replace(b" 1700000000000", b"")
    address = f"127.0.0.1:{find_free_port()}"
    (tmp_path / "prometheus.yml").write_text(f"""
        scrape_configs:
          - job_name: shop
            scrape_interval: 100ms
            static_configs: [{{targets: ["127.0.0.1:{exporter.server_port}"]}}]
    """)
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    with subprocess.Popen(["prometheus", *options], cwd=tmp_path) as server:
        try:
            while len(exporter.requests) < 3:
                assert server.poll() is None
                time.sleep(0.05)
            query = 'match[]={job="shop"}'
            rows = scrape_rows(follow_inputs(f"prometheus://{address}/federate?{query}"))
            listed = httpx.get(f"http://{address}/api/v1/series?{query}", trust_env=False).json()["data"]
            own_metrics = {row["metric"] for row in scrape_rows(follow_inputs(f"prometheus://{address}"))}
        finally:
            server.terminate()
    assert {frozenset(item for item in row.items() if item[0] != "series") for row in rows} == {
        frozenset(
            ("metric" if name == "__name__" else f"labels.{name}", value) for name, value in labels.items()
        )
        for labels in listed
    }
    assert len(rows) == len({row["series"] for row in rows}) > len(EXPECTED_ROWS)
    assert "prometheus_build_info" in own_metrics


def test_the_recipe_names_the_label_that_explodes_and_its_metric(exporter, watch_simulated):
    def set_series(new_route_count):
        lines = [f'cpu_seconds_total{{cpu="{number}"}} 1' for number in range(200)]
        lines += [f'requests_total{{route="/page/{number}"}} 1' for number in range(100)]
        lines += [f'requests_total{{route="/orders/{number}"}} 1' for number in range(new_route_count)]
        exporter.body = "\n".join(lines).encode()

    set_series(0)
    actions = [
        (60 * minute - 30, lambda _, count=40 * (minute - 50): set_series(count)) for minute in range(51, 58)
    ]
    recipe = (Path(__file__).parents[2] / "configs" / "metric-labels.toml").read_text()
    records = watch_simulated(1_800_000_000, 58 * 60, actions, recipe, input=exporter.url)
    alerts = {record["monitor"]: record for record in records if record["type"] == "alert"}
    assert {"labels.route"} <= set(alerts) <= {"labels.route", "series", "series-per-metric"}
    conditions = [
        (condition["field"], condition["value"]) for condition in alerts["labels.route"]["explanation"]
    ]
    assert ("metric", "requests_total") in conditions
