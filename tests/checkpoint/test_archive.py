import zipfile
from pathlib import Path

import msgspec
import pytest

from streamrare import Monitor
from streamrare.checkpoint.store import load_state
from streamrare.errors import InputError


def build_snapshot():
    monitor = Monitor(field="id")
    monitor.update({"time": range(1_700_000_000, 1_700_000_600), "id": [n * n % 97 for n in range(600)]})
    return monitor.snapshot()


@pytest.mark.parametrize("is_current_format", [False, True])
def test_damage_anywhere_is_refused_or_harmless(tmp_path, is_current_format):
    old = Path(__file__).parent / "format-1" / "series" / "checkpoint"
    whole = build_snapshot() if is_current_format else old.read_bytes()
    (path := tmp_path / "checkpoint").write_bytes(whole)
    expected, refused_count = repr(load_state(path).monitor.streams), 0
    for index in [*range(0, len(whole), 197), *range(len(whole) - 150, len(whole))]:
        for damaged in (whole[:index], whole[:index] + bytes([whole[index] ^ 0x55]) + whole[index + 1 :]):
            path.write_bytes(damaged)
            try:
                assert repr(load_state(path).monitor.streams) == expected
            except InputError:
                refused_count += 1
    assert refused_count > 2 * len(whole) // 197


@pytest.mark.parametrize(("version", "cause"), [("2000", "newer streamrare"), ("x", "damaged")])
def test_an_unreadable_state_is_left_unchanged(tmp_path, watch_simulated, version, cause):
    (tmp_path / "state").mkdir()
    with zipfile.ZipFile(path := tmp_path / "state" / "checkpoint", "w") as archive:
        archive.writestr("format", version)
    before = path.read_bytes()
    with pytest.raises(InputError, match=cause):
        watch_simulated(1_700_000_000, 1)
    assert path.read_bytes() == before


def test_an_unknown_key_is_refused_and_not_dropped(tmp_path):
    (tmp_path / "original").write_bytes(build_snapshot())
    with (
        zipfile.ZipFile(tmp_path / "original") as original,
        zipfile.ZipFile(tmp_path / "renamed", "w") as renamed,
    ):
        state = msgspec.msgpack.decode(original.read("state"))
        state["monitor"]["baselines"] = state["monitor"].pop("alerts")
        for name in original.namelist():
            renamed.writestr(name, msgspec.msgpack.encode(state) if name == "state" else original.read(name))
    with pytest.raises(InputError, match="unknown field `baselines`"):
        load_state(tmp_path / "renamed")
