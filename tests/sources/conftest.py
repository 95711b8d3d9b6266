import contextlib
import time

import pytest

from streamrare.sources.registry import SourceOptions, open_source


class SourceDriver:
    """Reads a followed source as the runner does, with a clock that the test advances."""

    def __init__(self, *inputs, **options):
        self.inputs = [str(name) for name in inputs]
        self.now = time.time()
        self.lines, self.times_ms, self.tables = [], [], []
        self.oversize_count = 0
        self._options = SourceOptions(follow=True, clock=lambda: self.now, **options)
        self.resume_from(None)

    def resume_from(self, state):
        self.source = open_source(self.inputs, self._options, state)

    def close_source(self):
        """Close the source, and return the state to resume from."""
        state = self.source.snapshot()
        self.source.close()
        return state

    def read_chunk(self, partition):
        """Record the next chunk of `partition`, and return whether there was one."""
        chunk = partition.read_chunk()
        if chunk is not None:
            assert not chunk.data or chunk.data[-1:] == b"\n"
            self.lines += bytes(chunk.data).decode().split("\n")[:-1]
            self.times_ms += [] if chunk.times is None else chunk.times.tolist()
            self.tables += [] if chunk.table is None else [chunk.table]
            self.oversize_count += chunk.oversize
        return chunk is not None

    def read_available(self, after_seconds=1.0):
        """Advance the clock, read until no partition has a chunk, and return the new lines."""
        line_count = len(self.lines)
        for seconds in (after_seconds, 1.0):
            self.now += seconds
            while any(self.read_chunk(partition) for partition in self.source.list_partitions()):
                pass
        return self.lines[line_count:]

    def read_until(self, condition):
        """Read an input that another thread or process feeds until `condition()`, with the clock stopped."""
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, "timed out"
            if not sum(self.read_chunk(partition) for partition in self.source.list_partitions()):
                time.sleep(0.005)

    def wait_for_lines(self, line_count):
        self.read_until(lambda: len(self.lines) >= line_count)
        return self.lines


@pytest.fixture
def follow_inputs():
    drivers = []

    def create_driver(*inputs, **options):
        drivers.append(SourceDriver(*inputs, **options))
        return drivers[-1]

    yield create_driver
    for driver in drivers:
        driver.source.close()


@pytest.fixture
def read_chunks():
    def generate_chunks(*paths, **options):
        with contextlib.closing(open_source(list(map(str, paths)), SourceOptions(**options))) as source:
            for partition in source.list_partitions():
                for chunk in iter(partition.read_chunk, None):
                    assert not chunk.data or chunk.data[-1:] == b"\n"
                    yield chunk
            assert source.has_ended()
            assert source.list_partitions() == []
            read_bytes, total_bytes = source.get_progress()
            assert total_bytes in (None, read_bytes)

    return generate_chunks


@pytest.fixture
def read_text(read_chunks):
    return lambda *paths, **options: b"".join(chunk.data for chunk in read_chunks(*paths, **options))


@pytest.fixture
def write_file(tmp_path):
    def write_content(content, name="input"):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return write_content
