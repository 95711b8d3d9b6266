"""The shipped deployment files, each checked by the tool that will read it."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest

from streamrare.config.loader import load_config
from streamrare.records import AlertRecord, Condition
from streamrare.sinks.registry import open_output
from streamrare.sinks.sink import RuntimeMetrics

ROOT = Path(__file__).parent.parent
RULES = sorted((ROOT / "configs/prometheus").glob("*.yml"))
DASHBOARD = ROOT / "configs/grafana/streamrare.json"


def run_program(program, *arguments, **options):
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    executable = shutil.which(program, path=search_path) or pytest.skip(f"needs {program}")
    result = subprocess.run([executable, *arguments], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def test_the_dockerfile_passes_hadolint():
    run_program("hadolint", ROOT / "docker/Dockerfile")


def test_the_entrypoint_gives_numba_a_writable_copy_of_the_kernels(tmp_path):
    if not Path("/dev/shm").is_dir():
        pytest.skip("needs Linux")
    for directory in ("bin", "kernels"):
        (tmp_path / directory).mkdir()
    (tmp_path / "kernels/table.nbi").write_text("compiled")
    (tmp_path / "bin/streamrare").write_text('#!/bin/sh\nprintf "%s\\n" "$NUMBA_CACHE_DIR" "$@"\n')
    (tmp_path / "bin/streamrare").chmod(0o755)
    entrypoint = shutil.copy(ROOT / "docker/entrypoint.sh", tmp_path / "bin")
    result = run_program("sh", entrypoint, "watch", "a b", env={"PATH": os.environ["PATH"]})
    cache, *arguments = result.stdout.splitlines()
    copy = Path(cache).move(tmp_path / "copy")
    assert (copy / "table.nbi").read_text() == "compiled"
    assert (tmp_path / "kernels/table.nbi").exists()
    assert arguments == ["watch", "a b"]


def test_the_stack_is_valid_mounts_what_exists_and_listens_on_loopback(tmp_path):
    environment = os.environ | {"LOG_DIR": str(tmp_path), "GRAFANA_PASSWORD": "test"}
    config = run_program(
        "docker-compose", "-f", ROOT / "docker/compose.yaml", "config", "--format=json", env=environment
    )
    services = json.loads(config.stdout)["services"].values()
    mounts = [mount for service in services for mount in service["volumes"] if mount["type"] == "bind"]
    assert [mount for mount in mounts if not Path(mount["source"]).exists() or not mount["read_only"]] == []
    assert {port["host_ip"] for service in services for port in service.get("ports", [])} == {"127.0.0.1"}


def test_the_stack_scrapes_the_port_that_its_monitor_serves():
    settings = load_config({}, ROOT / "docker/streamrare.toml")
    assert [monitor.name for monitor in settings.monitors] == ["clients", "paths"]
    assert (
        f'"streamrare:{settings.metrics.partition(":")[2]}"' in (ROOT / "docker/prometheus.yml").read_text()
    )


def test_prometheus_accepts_its_configuration(tmp_path):
    for file in (ROOT / "docker/prometheus.yml", *RULES):
        shutil.copy(file, tmp_path)
    assert "rules found" in run_program("promtool", "check", "config", tmp_path / "prometheus.yml").stdout


def test_alertmanager_accepts_its_configuration():
    run_program("amtool", "check-config", ROOT / "docker/alertmanager.yml")


@pytest.mark.parametrize(
    ("metric", "failing_values", "healthy_values", "alert"),
    [
        ('up{job="streamrare"}', "0x90", "1x87 0x3", "StreamrareDown"),
        ("streamrare_lag_seconds", "0+30x90", "90000-600x90", "StreamrareFallingBehind"),
        ("streamrare_failed_deliveries_total", "0+1x90", "5x80 6x10", "StreamrareCannotNotify"),
        ("streamrare_dropped_notifications_total", "0x85 1x5", "5x90", "StreamrareDroppedNotification"),
        ("streamrare_sampling_rate", "0.5x90", "1x90", "StreamrareAtMemoryCap"),
        ("streamrare_alert_firing", "0x89 1", "1x89 0", "StreamrareAlert"),
    ],
)
def test_a_rule_fires_only_on_failing_values(tmp_path, metric, failing_values, healthy_values, alert):
    def build_case(values, expected):
        query = 'count by (alertname) (ALERTS{alertstate="firing"})'
        return {
            "interval": "1m",
            "input_series": [{"series": metric, "values": values}],
            "promql_expr_test": [{"expr": query, "eval_time": "90m", "exp_samples": expected}],
        }

    cases = [
        build_case(failing_values, [{"labels": f'{{alertname="{alert}"}}', "value": 1}]),
        build_case(healthy_values, []),
    ]
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": list(map(str, RULES)), "tests": cases}))
    run_program("promtool", "test", "rules", tmp_path / "test.yml")


def test_a_prometheus_alert_carries_the_numbers_and_the_explanation(tmp_path):
    group, explanation = 'a "b"', [Condition("version", "2.0", 1, 0, is_enumeration=True)]
    fields = {"monitor": "route", "group": group, "rule": "alphabet_growth"}
    alert = AlertRecord(
        time=datetime.now(UTC), state="firing", message="412 new.", explanation=explanation, **fields
    )
    with closing(open_output(str(tmp_path / "a.prom"), is_live=True, metrics=RuntimeMetrics())) as sink:
        sink.write([alert])
    lines = re.findall(r"^(streamrare_alert.*) (\S+)$", (tmp_path / "a.prom").read_text(), re.MULTILINE)
    expected = {
        "exp_labels": fields | {"output": "a", "severity": "warning"},
        "exp_annotations": {
            "summary": f"alphabet_growth is firing in route [{group}].",
            "description": "412 new. All have `version = 2.0` (usually 0%).",
        },
    }
    case = {
        "interval": "1m",
        "input_series": [{"series": series, "values": value} for series, value in lines],
        "alert_rule_test": [{"eval_time": "1m", "alertname": "StreamrareAlert", "exp_alerts": [expected]}],
    }
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": list(map(str, RULES)), "tests": [case]}))
    run_program("promtool", "test", "rules", tmp_path / "test.yml")


def test_the_dashboard_holds_valid_queries(tmp_path):
    dashboard = json.loads(DASHBOARD.read_text())
    queries = [target for panel in dashboard["panels"] for target in panel["targets"]]
    rules = [
        {"record": f"query{index}", "expr": query["expr"].replace("$__rate_interval", "5m")}
        for index, query in enumerate(queries + dashboard["annotations"]["list"])
    ]
    (tmp_path / "rules.yml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    run_program("promtool", "check", "rules", tmp_path / "rules.yml")


def test_rules_and_dashboard_use_only_metrics_that_exist(tmp_path):
    open_output(str(tmp_path / "all.prom"), is_live=True, metrics=RuntimeMetrics()).close()
    exported = set(re.findall(r"# TYPE (\w+)", (tmp_path / "all.prom").read_text()))
    used = {name for file in (*RULES, DASHBOARD) for name in re.findall(r"streamrare_\w+", file.read_text())}
    assert "streamrare_alphabet" in used <= exported


def test_systemd_accepts_the_unit(tmp_path):
    unit = (ROOT / "configs/streamrare.service").read_text()
    (tmp_path / "streamrare.service").write_text(
        unit.replace("/opt/streamrare/bin/streamrare", sys.executable)
    )
    # It only warns of a misspelt key.
    assert (
        "streamrare" not in run_program("systemd-analyze", "verify", tmp_path / "streamrare.service").stderr
    )
