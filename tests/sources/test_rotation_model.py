"""Random writes, rotations, reads and crashes against a list of the lines written.

A rotation is played one system call at a time, and can also advance in the middle of the tailer's own work.
"""

import gzip
import itertools
import os
import shutil
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from streamrare.sources import descriptors
from streamrare.sources.files import matching, scanner
from streamrare.sources.files.log_file import LogFile

SETTINGS = settings(
    max_examples=int(os.environ.get("ROTATION_EXAMPLES", 100)),
    stateful_step_count=60,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


class RotatingLog:
    """A writer and its logrotate."""

    def __init__(self, directory, header, is_append_mode):
        self.path = directory / "app.log"
        self.header = header
        self.required_lines = []
        """Lines that must be read once."""
        self.optional_lines = []
        """Lines written between a copy and its truncation, which only a quick reader sees."""
        self._is_append_mode = is_append_mode
        self._numbers = itertools.count()
        self._ticks = itertools.count(1_700_000_000)
        self._copied = False
        self._unfinished = None
        self._open_writer()

    def _open_writer(self):
        self._writer = self.path.open("ab" if self._is_append_mode else "wb", buffering=0)
        self._write_text(self.header)

    def _write_text(self, text):
        self._writer.write(text.encode())
        self._set_modified_time(self._writer.fileno())

    def _set_modified_time(self, file):
        os.utime(file, (tick := next(self._ticks), tick))

    def write_lines(self, count, width, is_complete=True):
        self._finish_line()
        lines = [f"line {next(self._numbers)} ".ljust(width, "x") for _ in range(count)]
        text = "".join(f"{line}\n" for line in lines)
        (self.optional_lines if self._copied else self.required_lines).extend(lines)
        if not (is_complete or self._copied):
            text, self._unfinished = text[:-4], text[-4:]
        self._write_text(text)

    def _finish_line(self):
        if self._unfinished:
            self._write_text(self._unfinished)
        self._unfinished = None

    def rotate_log(self, copy, dated, compress):
        if dated:
            target = Path(f"{self.path}-{20270000 + next(self._numbers)}")
        else:
            target = Path(f"{self.path}.1")
            numbered = [old.name.split(".")[2:] for old in self.path.parent.glob("app.log.*")]
            for number, *suffixes in sorted(numbered, key=lambda parts: -int(parts[0])):
                old, new = (".".join([str(self.path), str(int(number) + step), *suffixes]) for step in (0, 1))
                Path(old).rename(new)
                yield
        yield from self._copy_and_truncate(target) if copy else self._rename_log(target)
        for plain in sorted(self.path.parent.glob("app.log?*")):
            if plain.suffix != ".gz" and (compress == "now" or (compress == "delayed" and plain != target)):
                yield from self._write_slowly(Path(f"{plain}.gz"), gzip.compress(plain.read_bytes(), 1))
                shutil.copystat(plain, f"{plain}.gz")
                yield
                plain.unlink()
                yield

    def _rename_log(self, target):
        self.path.rename(target)
        yield
        self.path.touch()
        yield
        self.close()
        self._open_writer()
        yield

    def _copy_and_truncate(self, target):
        yield from self._write_slowly(target, self.path.read_bytes())
        self._finish_line()
        with target.open("ab") as copy:
            copy.write(self.path.read_bytes()[target.stat().st_size :])
        self._set_modified_time(target)
        self._copied = True
        yield
        os.truncate(self.path, 0)
        self._copied = False
        self._write_text(self.header)
        yield

    def _write_slowly(self, target, content):
        with target.open("wb", buffering=0) as file:
            for block in (b"", content[: len(content) // 2], content[len(content) // 2 :]):
                file.write(block)
                self._set_modified_time(target)
                yield

    def close(self):
        self._finish_line()
        self._writer.close()


class TailerMachine(RuleBasedStateMachine):
    def __init__(self, follow_inputs):
        super().__init__()
        self.follow_inputs = follow_inputs
        self.directory = Path(tempfile.mkdtemp())
        self.rotation = None
        self.rotation_schedule = None
        self.driver = None
        self.patches = [
            mock.patch.object(owner, name, self.interleave_rotation(getattr(owner, name)))
            for owner, name in [
                (LogFile, "read_block"),
                (scanner.FileScanner, "_mark_rotated_files"),
                (scanner, "_match_names"),
                (matching, "open_scanned_file"),
            ]
        ]
        for patch in self.patches:
            patch.start()

    def interleave_rotation(self, function):
        def call_function(*arguments):
            if self.rotation_schedule and (steps := next(self.rotation_schedule, 0)):
                self.log.write_lines(1, 10)
                self.advance_rotation(steps)
            return function(*arguments)

        return call_function

    @initialize(
        pattern=st.sampled_from(["app.log", "app.log*", "*.log"]),
        header=st.sampled_from(["", "", "time,user\n", "banner " * 700 + "\n"]),
        is_append_mode=st.booleans(),
    )
    def open_source(self, pattern, header, is_append_mode):
        self.log = RotatingLog(self.directory, header, is_append_mode)
        self.driver = self.follow_inputs(self.directory / pattern)
        self.save_state()

    @rule(
        count=st.sampled_from([1, 2, 7, 100]), width=st.sampled_from([10, 10, 900]), is_complete=st.booleans()
    )
    def write_lines(self, count, width, is_complete):
        self.log.write_lines(count, width, is_complete)

    @rule(
        copy=st.booleans(),
        dated=st.booleans(),
        compress=st.sampled_from(["never", "now", "delayed"]),
        steps=st.sampled_from([1, 2, 3, 4, 5, 1000]),
    )
    def rotate_log(self, copy, dated, compress, steps):
        self.rotation = self.rotation or self.log.rotate_log(copy, dated, compress)
        self.advance_rotation(steps)

    def advance_rotation(self, steps):
        if self.rotation and len(list(itertools.islice(self.rotation, steps))) < steps:
            self.rotation = None

    @precondition(lambda self: self.rotation)
    @rule(delay=st.integers(0, 15), steps=st.lists(st.sampled_from([0, 1, 2, 1000]), min_size=1, max_size=6))
    def rotate_while_reading(self, delay, steps):
        self.rotation_schedule = iter([0] * delay + steps)
        self.driver.read_available()

    @rule(choice=st.integers(0, 5), seconds=st.sampled_from([0, 1]))
    def read_chunk(self, choice, seconds):
        self.driver.now += seconds
        if partitions := self.driver.source.list_partitions():
            self.driver.read_chunk(partitions[choice % len(partitions)])

    @rule()
    def read_available(self):
        self.driver.read_available()

    @precondition(lambda self: not self.rotation)
    @rule(seconds=st.sampled_from([10, 1000, 100_000]))
    def advance_clock(self, seconds):
        self.driver.read_available(seconds)

    @precondition(lambda self: not self.rotation)
    @rule(keep=st.integers(0, 2))
    def delete_old_rotations(self, keep):
        """Old rotations are deleted once they are safely counted, which frees their inodes for reuse."""
        self.rotation_schedule = None
        self.driver.read_available()
        self.save_state()
        for old in sorted(self.directory.glob("app.log?*"), key=lambda old: -old.stat().st_mtime)[keep:]:
            old.unlink()

    @rule()
    def save_state(self):
        self.saved_state = self.driver.source.snapshot(), len(self.driver.lines)

    @rule()
    def simulate_crash(self):
        self.driver.source.close()
        del self.driver.lines[self.saved_state[1] :]
        self.driver.resume_from(self.saved_state[0])

    def teardown(self):
        try:
            if self.driver:
                self.rotation_schedule = None
                self.advance_rotation(1000)
                self.log.close()
                self.driver.read_available()
                self.driver.read_available(1000)
                self.driver.source.close()
                self.check_lines()
        finally:
            for patch in self.patches:
                patch.stop()
            shutil.rmtree(self.directory)

    def check_lines(self):
        read = Counter(self.driver.lines)
        del read[self.log.header.rstrip("\n")]
        assert read - Counter(self.log.optional_lines) == Counter(self.log.required_lines)


@pytest.mark.parametrize("descriptor_limit", [1024, 2], ids=["files stay open", "files are reopened"])
def test_every_line_is_read_once(follow_inputs, descriptor_limit, monkeypatch):
    monkeypatch.setattr(descriptors, "get_descriptor_limit", lambda: descriptor_limit)
    run_state_machine_as_test(lambda: TailerMachine(follow_inputs), settings=SETTINGS)
