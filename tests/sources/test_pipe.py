import gzip
import os
import threading
import time

import pytest


@pytest.fixture
def pipe():
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(read_descriptor, "rb"), os.fdopen(write_descriptor, "wb", buffering=0) as writer:
        yield f"/dev/fd/{read_descriptor}", writer


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_lines_arrive_as_they_are_written_and_eof_ends_the_source(follow_inputs, pipe, compress):
    path, writer = pipe
    driver = follow_inputs(path)
    writer.write(compress(b"a\nb"))
    assert driver.wait_for_lines(1) == ["a"]
    assert not driver.source.has_ended()
    writer.close()
    driver.read_until(driver.source.has_ended)
    assert driver.lines == ["a", "b"]


def test_a_slow_pipe_reports_that_it_has_no_line_instead_of_waiting_for_the_next(follow_inputs, pipe):
    path, writer = pipe
    driver = follow_inputs(path)
    [partition] = driver.source.list_partitions()
    for line_count in range(1, 4):
        writer.write(b"line\n")
        driver.wait_for_lines(line_count)
    # A read that waits would return this line. One that does not can only lose the race under load.
    results = []
    for line_count in range(4, 9):
        threading.Timer(0.05, writer.write, [b"line\n"]).start()
        results.append(driver.read_chunk(partition))
        driver.wait_for_lines(line_count)
    assert not all(results)
    assert (partition.is_pipe, partition.is_current(), partition.path) == (True, False, None)


def test_stopping_returns_every_byte_that_was_read(follow_inputs, pipe):
    path, writer = pipe
    driver = follow_inputs(path)
    writer.write(b"a\nb")
    while driver.source.get_progress()[0] < 3:
        time.sleep(0.01)
    driver.source.stop()
    assert driver.read_available() == ["a", "b"]


def test_a_source_with_a_file_continues_after_its_pipe(follow_inputs, pipe, tmp_path):
    path, writer = pipe
    driver = follow_inputs(path, tmp_path / "app.log")
    writer.close()
    driver.read_until(lambda: not driver.source.list_partitions())
    assert not driver.source.has_ended()


def test_a_named_pipe_stays_open_between_writers(follow_inputs, tmp_path):
    os.mkfifo(path := tmp_path / "fifo")
    driver = follow_inputs(path)
    path.write_text("a\n")
    assert driver.wait_for_lines(1) == ["a"]
    path.write_text("b\n")
    assert driver.wait_for_lines(2) == ["a", "b"]
