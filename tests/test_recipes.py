"""Each log recipe in configs/ fires for the incident that it is written for."""

import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from streamrare.config.loader import load_config
from streamrare.runtime.replay import run_replay

CONFIGS = Path(__file__).parent.parent / "configs"
START = datetime(2026, 3, 2, tzinfo=UTC)
QUIET_STEPS, STEPS = 80, 90


def format_access_line(time, client="192.0.2.1", path="/", status=200):
    return f'{client} - - [{time:%d/%b/%Y:%H:%M:%S %z}] "GET {path} HTTP/1.1" {status} 5 "-" "curl"'


def format_client_line(time, known_id, new_id, rng):
    return format_access_line(time, client=f"2001:db8::{new_id or known_id:x}")


def format_path_line(time, known_id, new_id, rng):
    if time > START + timedelta(minutes=50) and rng.random() < 0.3:
        return format_access_line(time, path=f"/{rng.getrandbits(40)}.php", status=404)
    return format_access_line(
        time, path=f"/orders/{new_id}" if new_id else f"/page/{known_id}?q={rng.random()}"
    )


def format_user_line(time, known_id, new_id, rng):
    message = f"Invalid user name{new_id or known_id} from 192.0.2.9 port 22"
    return f"{time.isoformat()} host sshd[7]: {message if rng.random() < 0.5 else 'Connection closed'}"


RECIPES = {
    "new-clients": (format_client_line, 1, None),
    "ids-in-paths": (format_path_line, 1, None),
    "sshd-users": (format_user_line, 10, None),
}


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_recipe_fires_for_its_incident_and_nothing_else(tmp_path, read_records, recipe):
    (format_line, minutes, group), rng = RECIPES[recipe], random.Random(0)
    with (log := tmp_path / "input.log").open("w") as file:
        for tick in range(STEPS * 240):
            time = START + timedelta(seconds=tick * minutes // 4)
            new_id = tick >= QUIET_STEPS * 240 and rng.random() < 0.3 and rng.getrandbits(40)
            print(format_line(time, rng.randrange(400), new_id, rng), file=file)
    output = tmp_path / "series.jsonl"
    run_replay(load_config({"input": str(log), "output": str(output)}, CONFIGS / f"{recipe}.toml"))
    alerts = read_records(output, "alert")
    assert (alerts[0]["rule"], alerts[0]["state"]) == ("alphabet_growth", "firing")
    assert {alert["group"] for alert in alerts} == {group}
    assert (
        QUIET_STEPS
        < (datetime.fromisoformat(alerts[0]["time"]) - START) / timedelta(minutes=minutes)
        <= QUIET_STEPS + 4
    )
