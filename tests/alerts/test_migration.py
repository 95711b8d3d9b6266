"""The rule states that release 0.1.0 stored."""

import zipfile
from pathlib import Path

import msgspec
import pytest

from streamrare.alerts.state import AlertEvaluatorState
from streamrare.checkpoint.migrations.format_1.alerts import migrate_baselines

FIXTURE_DIRECTORY = Path(__file__).parent.parent / "checkpoint" / "format-1"


def read_baselines(name):
    with zipfile.ZipFile(FIXTURE_DIRECTORY / name / "checkpoint") as archive:
        return msgspec.msgpack.decode(archive.read("state"))["baselines"]


def list_numbers(node):
    if isinstance(node, dict):
        node = [value for key, value in node.items() if key not in ("limit", "field_count")]
    if isinstance(node, list | tuple):
        return [number for item in node for number in list_numbers(item)]
    return [node] if isinstance(node, int | float) and node else []


@pytest.mark.parametrize("name", ["firing", "trained", "sampled", "series"])
def test_migration_keeps_every_learned_number_and_firing_rule(name):
    stored = read_baselines(name)
    state = msgspec.convert(migrate_baselines(read_baselines(name)), AlertEvaluatorState)
    assert stored
    for old, new in zip(stored, state.series, strict=True):
        assert (new.monitor, new.group, new.rule_set.firing) == (
            old["monitor"],
            old["group"],
            old["alerts"]["firing"],
        )
        assert list_numbers(msgspec.to_builtins(new.rule_set.rules)) == list_numbers(old["alerts"]["learned"])
