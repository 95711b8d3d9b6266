import gzip
import os
import shutil
from pathlib import Path

import pytest

from streamrare.errors import InputError
from streamrare.sources import descriptors
from streamrare.sources.partition import MAX_LINE_BYTES

DAY_SECONDS = 86_400


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def append_lines(name, *lines, end="\n"):
    with Path(name).open("a") as file:
        file.write("\n".join(lines) + end)


def rename_file(old, new):
    Path(old).rename(new)


def compress_file(name):
    Path(f"{name}.gz").write_bytes(gzip.compress(Path(name).read_bytes()))
    Path(name).unlink()


def copy_and_truncate(name, copy):
    shutil.copy(name, copy)
    os.truncate(name, 0)


def make_lines(prefix, count):
    return [f"{prefix} {number}" for number in range(count)]


def test_lines_written_after_rename_are_counted(follow_inputs):
    append_lines("app.log", "a")
    driver = follow_inputs("app.log")
    driver.read_available()
    [key] = [partition.key for partition in driver.source.list_partitions()]
    rename_file("app.log", "app.log.1")
    append_lines("app.log", "c")
    append_lines("app.log.1", "b")
    assert driver.read_available() == ["b", "c"]
    assert driver.source.list_partitions()[0].key == key

    driver.read_available(DAY_SECONDS)
    assert [Path(partition.name).name for partition in driver.source.list_partitions()] == ["app.log"]
    append_lines("app.log.1", "d")
    assert driver.read_available() == ["d"]


def test_a_file_moved_to_an_unmatched_name_is_still_read(follow_inputs):
    append_lines("app.log", "a")
    driver = follow_inputs("app.log")
    rename_file("app.log", "elsewhere")
    driver.read_available()
    driver.read_available(60)
    append_lines("elsewhere", "b")
    assert driver.read_available() == ["b"]


@pytest.mark.parametrize("pattern", ["app.log", "*.log", "app*"])
@pytest.mark.parametrize(
    ("older", "newer"),
    [
        ("app.log.2", "app.log.1"),
        ("app.log-20270104", "app.log-20270105"),
        ("app-2027-01-04T10-00-00.000.log", "app-2027-01-05T10-00-00.000.log"),
    ],
)
@pytest.mark.parametrize("stopped", [False, True])
def test_two_rotations_while_behind_or_stopped_give_every_line_once(
    follow_inputs, pattern, older, newer, stopped
):
    append_lines("app.log", "a")
    driver = follow_inputs(pattern)
    driver.read_available()
    state = driver.close_source() if stopped else None
    append_lines("app.log", "b")
    rename_file("app.log", older)
    compress_file(older)
    append_lines(newer, "c")
    append_lines("app.log", "d")
    if stopped:
        driver.resume_from(state)
    assert driver.read_available() + driver.read_available(DAY_SECONDS) == ["b", "c", "d"]


def test_copy_and_truncate_is_noticed_when_the_file_regrows_past_the_offset(follow_inputs):
    append_lines("app.log", "a")
    driver = follow_inputs("app.log")
    driver.read_available()
    append_lines("app.log", "b")
    copy_and_truncate("app.log", "app.log.1")
    append_lines("app.log", *make_lines("c", 10))
    assert driver.read_available() == ["b", *make_lines("c", 10)]


def test_a_copy_that_is_shorter_than_what_was_read_is_not_read_again(follow_inputs):
    append_lines("app.log", "a")
    driver = follow_inputs("app.log*")
    shutil.copy("app.log", "app.log.1")
    append_lines("app.log", "b")
    assert driver.read_available() == ["a", "b"]
    os.truncate("app.log", 0)
    compress_file("app.log.1")
    assert driver.read_available() == []


def test_truncation_without_a_copy_restarts_with_a_warning(follow_inputs, caplog):
    append_lines("app.log", "a", "b")
    driver = follow_inputs("app.log")
    driver.read_available()
    os.truncate("app.log", 0)
    assert driver.read_available() == []
    append_lines("app.log", "a", "b")
    assert driver.read_available() == ["a", "b"]
    assert caplog.text.count("no copy") == 1


def test_padding_left_by_a_writer_without_append_mode_is_skipped(follow_inputs):
    with Path("app.log").open("wb", buffering=0) as writer:
        writer.write(b"a\n")
        driver = follow_inputs("app.log")
        driver.read_available()
        writer.truncate(0)
        writer.seek(1 << 40)
        writer.write(b"b\n")
        assert driver.read_available() == ["b"]
        assert driver.source.list_partitions()[0].read_head() == b"b\n"
        state = driver.close_source()
        writer.write(b"c\n")
    driver.resume_from(state)
    assert driver.read_available() == ["c"]


@pytest.mark.parametrize("header", ["user", "banner " * 2000])
def test_a_new_file_on_the_same_inode_with_the_same_header_is_read_from_its_start(follow_inputs, header):
    append_lines("app.log", header, "a")
    driver = follow_inputs("app.log")
    driver.read_available()
    state = driver.close_source()
    Path("app.log").write_text(f"{header}\nb\nc\n")
    driver.resume_from(state)
    assert driver.read_available() == [header, "b", "c"]


@pytest.mark.parametrize(
    "names", [("a.log", "b.log"), ("w.1.log", "w.2.log"), ("20270104.log", "20270105.log")]
)
def test_two_logs_with_the_same_text_are_different_files(follow_inputs, names):
    for name in names:
        append_lines(name, "user", "a")
    driver = follow_inputs("*.log")
    assert driver.read_available() == ["user", "a"] * 2
    state = driver.close_source()
    append_lines(names[1], "b")
    driver.resume_from(state)
    assert driver.read_available() == ["b"]


def test_a_glob_that_matches_the_copies_counts_nothing_twice(follow_inputs):
    append_lines("app.log", *make_lines("a", 1000))
    driver = follow_inputs("app.log*")
    assert len(driver.read_available()) == 1000
    copy_and_truncate("app.log", "app.log.1")
    assert driver.read_available(DAY_SECONDS) == []
    compress_file("app.log.1")
    assert driver.read_available(DAY_SECONDS) == []
    rename_file("app.log.1.gz", "app.log.2.gz")
    driver.resume_from(driver.close_source())
    assert driver.read_available(DAY_SECONDS) == []


def test_rotated_copies_from_before_the_first_start_are_read_only_if_named(follow_inputs):
    for name, line in [("app.log.2", "a"), ("app.log.1", "b"), ("app.log", "c")]:
        append_lines(name, line)
    compress_file("app.log.2")
    assert follow_inputs("app.log*").read_available() == ["a", "b", "c"]
    driver = follow_inputs("app.log")
    assert driver.read_available() == ["c"]
    state = driver.close_source()
    shutil.copy2("app.log.2.gz", "app.log.3.gz")
    Path("app.log.2.gz").unlink()
    rename_file("app.log.1", "app.log.2")
    compress_file("app.log.2")
    driver.resume_from(state)
    assert driver.read_available(DAY_SECONDS) == []


def test_the_logs_of_other_processes_are_not_classified_as_rotations(follow_inputs):
    append_lines("worker.log", "user")
    driver = follow_inputs("worker.log")
    driver.read_available()
    state = driver.close_source()
    Path("worker.log").write_text("")
    for name in ("worker-2.log", "worker.2.log", "worker.log.json"):
        append_lines(name, "user", "other")
    driver.resume_from(state)
    assert driver.read_available() == []


def test_a_symlink_is_followed_to_another_file(follow_inputs):
    append_lines("blue", "a")
    append_lines("green", "c")
    Path("current").symlink_to("blue")
    driver = follow_inputs("current")
    driver.read_available()
    state = driver.close_source()
    append_lines("blue", "b")
    Path("current").unlink()
    Path("current").symlink_to("green")
    driver.resume_from(state)
    assert driver.read_available() == ["b", "c"]


def test_the_target_of_a_symlink_is_followed_through_rotation(follow_inputs):
    Path("pod").mkdir()
    append_lines("pod/0.log.20270101-000000", "old")
    os.utime("pod/0.log.20270101-000000", (0, 0))
    append_lines("pod/0.log", "a")
    Path("web.log").symlink_to("pod/0.log")
    driver = follow_inputs("*.log")
    assert driver.read_available() == ["a"]
    state = driver.close_source()
    append_lines("pod/0.log", "b")
    rename_file("pod/0.log", "pod/0.log.20270105-100000")
    compress_file("pod/0.log.20270105-100000")
    append_lines("pod/0.log.20270105-110000", "c")
    append_lines("pod/0.log", "d")
    driver.resume_from(state)
    assert sorted(driver.read_available()) == ["b", "c", "d"]


@pytest.mark.parametrize("pattern", ["logs/web/app.log", "logs/*/*.log", "logs/**", "**/*.log"])
def test_a_missing_file_or_directory_is_waited_for_with_one_message(follow_inputs, caplog, pattern):
    driver = follow_inputs(pattern, start="end")
    assert driver.read_available() + driver.read_available() == []
    assert caplog.messages == [f"Waiting for {pattern}, which does not exist yet."]
    Path("logs/web").mkdir(parents=True)
    append_lines("logs/web/app.log", "a")
    assert driver.read_available() == ["a"]


def test_a_disk_that_is_mounted_late_is_not_read_again(follow_inputs):
    Path("disk").mkdir()
    append_lines("disk/app.log", "a")
    driver = follow_inputs("disk/app.log")
    driver.read_available()
    rename_file("disk", "unmounted")
    driver.resume_from(driver.close_source())
    driver.read_available(600)
    rename_file("unmounted", "disk")
    append_lines("disk/app.log", "b")
    assert driver.read_available() == ["b"]


def test_a_deleted_file_is_drained_then_closed(follow_inputs, caplog):
    append_lines("app.log", "a", "b", end="")
    driver = follow_inputs("app.log")
    Path("app.log").unlink()
    assert driver.read_available() == ["a"]
    assert driver.read_available(10) == ["b"]
    assert driver.source.list_partitions() == []
    assert not any("app.log" in os.path.realpath(link) for link in Path("/dev/fd").iterdir())
    assert caplog.messages == []


def test_a_longer_version_that_replaces_the_file_is_continued(follow_inputs):
    append_lines("app.log", *make_lines("a", 1000))
    driver = follow_inputs("app.log")
    driver.read_available()
    append_lines(".transfer", *make_lines("a", 1002))
    rename_file(".transfer", "app.log")
    assert driver.read_available() == ["a 1000", "a 1001"]


def test_a_last_line_without_newline_is_buffered_until_it_is_whole(follow_inputs):
    append_lines("app.log", "a", "b", end="")
    driver = follow_inputs("app.log")
    assert driver.read_available() + driver.read_available(DAY_SECONDS) == ["a"]
    driver.resume_from(driver.close_source())
    append_lines("app.log", "c", "d", end="")
    assert driver.read_available() == ["bc"]
    rename_file("app.log", "app.log.1")
    assert driver.read_available() + driver.read_available(60) == []
    append_lines("app.log", "e")
    assert sorted(driver.read_available()) == ["d", "e"]


def test_an_oversize_line_is_reported_once_across_a_restart(follow_inputs):
    append_lines("app.log", "a", "x" * (MAX_LINE_BYTES + 5), end="")
    driver = follow_inputs("app.log")
    driver.read_available()
    driver.resume_from(driver.close_source())
    append_lines("app.log", "xxx", "b")
    driver.read_available()
    assert (driver.lines, driver.oversize_count) == (["a", "b"], 1)


def test_starting_at_the_end_applies_only_to_what_the_first_start_finds(follow_inputs):
    append_lines("app.log.1", "old")
    compress_file("app.log.1")
    append_lines("app.log", "user", "a", "b", end="")
    driver = follow_inputs("*", start="end")
    state = driver.close_source()
    append_lines("app.log", "c")
    append_lines("other.log", "d")
    driver.resume_from(state)
    assert driver.read_available() == ["bc", "d"]
    assert driver.source.list_partitions()[0].read_head().startswith(b"user\n")


def test_reading_resumes_inside_an_archive(follow_inputs):
    append_lines("app.log.1", *make_lines("a", 50_000))
    compress_file("app.log.1")
    driver = follow_inputs("app.log*")
    driver.read_chunk(driver.source.list_partitions()[0])
    assert 0 < len(driver.lines) < 50_000
    driver.resume_from(driver.close_source())
    driver.read_available()
    assert driver.lines == make_lines("a", 50_000)


def test_an_archive_that_arrives_slowly_is_read_once(follow_inputs):
    lines = make_lines("a", 400_000)
    compressed = gzip.compress("\n".join(lines).encode(), 1)
    driver = follow_inputs("*.gz")
    for length in (0, 5, 1000, len(compressed) * 3 // 4, len(compressed)):
        Path("a.gz").write_bytes(compressed[:length])
        driver.read_available()
    assert driver.lines == lines


def test_an_unreadable_file_is_fatal_only_if_it_was_named(follow_inputs, caplog):
    Path("mac.log").write_text("a\r" * 50_000)
    Path("broken.log").write_bytes(b"\x1f\x8b" + b"x" * 100)
    append_lines("good.log", "b")
    driver = follow_inputs("*.log")
    assert driver.read_available() + driver.read_available(60) == ["b"]
    assert (caplog.text.count("carriage return"), caplog.text.count("damaged")) == (1, 1)
    with pytest.raises(InputError, match="carriage return"):
        follow_inputs("mac.log").read_available()
    with pytest.raises(InputError, match="is a directory"):
        follow_inputs(".")


def test_a_year_of_rotations_keeps_the_state_small_and_free_of_text(follow_inputs):
    append_lines("app.log", "secret")
    driver = follow_inputs("app.log")
    for day in range(365):
        rename_file("app.log", f"app.log-{20270000 + day}")
        Path(f"app.log-{20270000 + day - 3}").unlink(missing_ok=True)
        append_lines("app.log", f"secret {day}")
        driver.read_available(DAY_SECONDS)
    assert len(driver.lines) == 366
    assert len(driver.source.snapshot()) < 2500
    assert b"secret" not in driver.source.snapshot()


def test_a_write_to_one_of_many_idle_files_is_read(follow_inputs):
    for number in range(200):
        append_lines(f"{number}.log", "a")
    driver = follow_inputs("*.log")
    driver.read_available(10)
    driver.read_available(10)
    driver.read_available(10)
    append_lines("7.log", "b")
    assert driver.read_available() == ["b"]


def test_a_log_that_was_idle_before_its_rename_gets_the_full_wait(follow_inputs):
    append_lines("app.log", "a", end="")
    driver = follow_inputs("app.log")
    driver.read_available()
    driver.read_available(DAY_SECONDS)
    rename_file("app.log", "elsewhere")
    driver.read_available()
    append_lines("elsewhere", "b")
    assert driver.read_available() == ["ab"]


def test_a_glob_excludes_ignored_paths(follow_inputs):
    driver = follow_inputs("**", ignore=["out", "state"])
    Path("state").mkdir()
    for name in ("out", "out.log", "state/checkpoint"):
        append_lines(name, name)
    assert driver.read_available() == ["out.log"]


def test_a_damaged_state_is_rejected(follow_inputs):
    driver = follow_inputs("app.log")
    with pytest.raises(InputError, match="damaged"):
        driver.resume_from(driver.close_source()[:-3])


@pytest.mark.parametrize("pattern", ["0.log", "*.log*"])
@pytest.mark.parametrize("is_stopped", [False, True])
def test_a_kubelet_rotation_is_read_once_at_each_stage_of_its_compression(follow_inputs, pattern, is_stopped):
    append_lines("0.log", *make_lines("a", 600))
    driver = follow_inputs(pattern)
    rotated = Path("0.log.20270105-100000")
    compressed = gzip.compress(Path("0.log").read_bytes())
    for change_files in [
        lambda: rename_file("0.log", rotated),
        lambda: append_lines("0.log", "b"),
        lambda: Path(f"{rotated}.tmp").write_bytes(compressed[:500]),
        lambda: Path(f"{rotated}.tmp").write_bytes(compressed),
        lambda: rename_file(f"{rotated}.tmp", f"{rotated}.gz"),
        rotated.unlink,
    ]:
        driver.read_available()
        if is_stopped:
            driver.resume_from(driver.close_source())
        change_files()
    driver.read_available(DAY_SECONDS)
    assert driver.lines == [*make_lines("a", 600), "b"]


@pytest.mark.parametrize(
    ("encoding", "mark", "stated_encoding"),
    [
        ("utf-16-le", "\ufeff", None),
        ("utf-16-be", "\ufeff", None),
        ("utf-16-be", "", "utf-16-be"),
        ("gbk", "", "gbk"),
    ],
)
def test_encoded_text_is_followed_byte_by_byte_through_restarts(
    follow_inputs, encoding, mark, stated_encoding
):
    lines = [f"{mark}user", "上一上", "b"]
    driver = follow_inputs("app.log", encoding=stated_encoding)
    with Path("app.log").open("wb", buffering=0) as writer:
        for byte in "\n".join([*lines, ""]).encode(encoding):
            writer.write(bytes([byte]))
            driver.read_available()
            driver.resume_from(driver.close_source())
        from_end = follow_inputs("app.log", encoding=stated_encoding, start="end")
        writer.write("c\n".encode(encoding))
    assert from_end.read_available() == ["c"]
    [partition] = from_end.source.list_partitions()
    assert partition.read_head().decode() == "\n".join([*lines, "c\n"])
    assert partition.read_preceding().decode() == "\n".join([*lines, ""])
    rename_file("app.log", "app.log.1")
    compress_file("app.log.1")
    driver.resume_from(driver.close_source())
    driver.read_available()
    assert driver.lines == [*lines, "c"]


def test_the_path_is_that_of_the_log_across_rotations_and_restarts(follow_inputs):
    append_lines("app.log", "a")
    driver = follow_inputs("./*.log")
    driver.read_available()
    state = driver.close_source()
    rename_file("app.log", "app.log.2")
    append_lines("app.log.1", "b")
    append_lines("app.log", "c")
    driver.resume_from(state)
    assert [partition.path for partition in driver.source.list_partitions()] == ["app.log"] * 3


def test_a_file_is_current_only_after_a_read_has_found_its_end(follow_inputs):
    append_lines("app.log", *make_lines("a", 50_000))
    driver = follow_inputs("app.log")
    [partition] = driver.source.list_partitions()
    while driver.read_chunk(partition):
        assert not partition.is_current()
    assert partition.is_current()
    os.truncate("app.log", 0)
    assert (driver.read_chunk(partition), partition.is_current()) == (False, False)


def test_rotation_events_are_logged(follow_inputs, caplog):
    caplog.set_level("INFO", "streamrare.sources")
    append_lines("app.log", "a")
    driver = follow_inputs("app.log")
    driver.read_available()
    copy_and_truncate("app.log", "app.log.1")
    driver.read_available()
    driver.read_available(DAY_SECONDS)
    assert [message.replace(f"{Path.cwd()}/", "") for message in caplog.messages] == [
        "Following app.log from byte 0",
        "app.log was truncated",
        "Following app.log.1 from byte 2",
        "The content of app.log is now in app.log.1",
        "Following app.log from byte 0",
        "Finished app.log.1 at byte 2",
    ]


def test_a_rotated_file_that_is_not_held_open_is_not_confused_with_a_copy_on_its_inode(
    follow_inputs, monkeypatch
):
    monkeypatch.setattr(descriptors, "get_descriptor_limit", lambda: 2)
    Path("app.log").touch()
    driver = follow_inputs("app.log")
    rename_file("app.log", "app.log.1")
    append_lines("app.log", "a")
    assert driver.read_available() == ["a"]
    copy_and_truncate("app.log", "app.log.1")  # the same path and inode, as if deleted and created again
    assert driver.read_available() + driver.read_available() == []
