from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import pytest

from streamrare.formats.batch import NO_TIME, InputOptions, RowStatus, Selection
from streamrare.formats.decoder import Decoder
from streamrare.formats.projection import Projector
from streamrare.sources.partition import Chunk
from streamrare.sources.registry import SourceOptions, open_source

MODIFIED_TIME = datetime(2024, 6, 1, tzinfo=UTC).timestamp()


@dataclass
class FakePartition:
    data: bytes
    name: str = "input"
    key: str = "key"
    modified_time: float = MODIFIED_TIME
    offset: int = 0

    @property
    def path(self):
        return self.name

    def read_head(self):
        return self.data[: 64 << 10]

    def read_preceding(self):
        return self.data[: self.offset][-(64 << 10) :]

    def get_modified_time(self):
        return self.modified_time


def encode_value(value):
    return value if isinstance(value, bytes) else str(value).encode()


@dataclass
class Result:
    """The projected rows of one selection: the symbol of a counted row, else its status."""

    projector: Projector = field(compare=False, repr=False)
    rows: list = field(default_factory=list)
    groups: list = field(default_factory=list)
    times: list = field(default_factory=list)
    weights: list = field(default_factory=list)
    records: list = field(default_factory=list)
    """For a selection of all fields, each counted row's values by name."""
    problem: str | None = field(default=None, compare=False)
    description: dict = field(default_factory=dict, compare=False)

    def add_batch(self, batch):
        if batch is None:
            return self
        projection = self.projector.project_batch(batch)
        projection.symbols.validate(full=True)
        counted_rows = (projection.statuses == 0).nonzero()[0].tolist()
        for symbol, status in zip(projection.symbols.to_pylist(), projection.statuses, strict=True):
            self.rows.append(RowStatus(status) if status else encode_value(symbol))
        if projection.groups is not None:
            groups = projection.groups.to_pylist()
            self.groups += [encode_value(groups[row]) for row in counted_rows]
        if projection.weights is not None:
            self.weights += projection.weights[counted_rows].tolist()
        if projection.fields is not None:
            columns = {name: column.to_pylist() for name, column in projection.fields.items()}
            for row in counted_rows:
                self.records.append({name: v[row] for name, v in columns.items() if v[row] not in (None, [])})
        if batch.times is not None:
            assert len(batch.times) == len(batch)
            self.times += [None if time == NO_TIME else time for time in batch.times.tolist()]
        return self

    @property
    def symbols(self):
        return [row for row in self.rows if isinstance(row, bytes)]

    @property
    def statuses(self):
        return Counter(row for row in self.rows if isinstance(row, RowStatus))

    @property
    def instants(self):
        epoch = datetime(1970, 1, 1)
        return [t and (epoch + timedelta(milliseconds=t)).isoformat(" ", "milliseconds") for t in self.times]


def build_decoder(*fields, group_by=(), where=(), state=None, **options):
    selection = Selection(fields, group_by, (where,) if isinstance(where, str) else where)
    options = InputOptions(**options)
    return Decoder(options, [selection], state), Result(Projector(selection, options))


def decode_text(
    data, *fields, name="input", modified_time=MODIFIED_TIME, lines_per_chunk=None, restart=False, **options
):
    data = data.encode() if isinstance(data, str) else data
    lines = [line + b"\n" for line in data.removesuffix(b"\n").split(b"\n")]
    partition = FakePartition(data, name, modified_time=modified_time)
    decoder, result = build_decoder(*fields, **options)
    step = lines_per_chunk or len(lines)
    for start in range(0, len(lines), step):
        text = b"".join(lines[start : start + step])
        result.add_batch(decoder.decode_chunk(partition, Chunk(memoryview(text), start == 0)))
        partition.offset += len(text)
        result.problem, result.description = decoder.get_problem(), decoder.describe_input()
        if restart:
            decoder, _ = build_decoder(*fields, state=decoder.snapshot(), **options)
    result.add_batch(decoder.finish_partition(partition))
    result.problem = result.problem if restart else decoder.get_problem()
    return result


@pytest.fixture(scope="session")
def decode_once():
    """Decode a text as one partition."""
    return decode_text


@pytest.fixture(scope="session")
def decode():
    """Decode a text as one partition, and check that a chunk or a restart per line changes nothing."""

    def decode_and_compare(data, *fields, **options):
        expected = decode_text(data, *fields, **options)
        assert decode_text(data, *fields, lines_per_chunk=1, **options) == expected
        assert decode_text(data, *fields, lines_per_chunk=1, restart=True, **options) == expected
        return expected

    return decode_and_compare


@pytest.fixture(scope="session")
def decode_file():
    def decode_path(path, *fields, **options):
        decoder, result = build_decoder(*fields, **options)
        for partition in open_source(
            [str(path)], SourceOptions(format=options.get("format"))
        ).list_partitions():
            while (chunk := partition.read_chunk()) is not None:
                result.add_batch(decoder.decode_chunk(partition, chunk))
            result.add_batch(decoder.finish_partition(partition))
        result.problem, result.description = decoder.get_problem(), decoder.describe_input()
        return result

    return decode_path


@pytest.fixture(scope="session")
def create_partition():
    return FakePartition


@pytest.fixture(scope="session")
def create_decoder():
    """Return a decoder of one selection, and the `Result` to add its batches to."""
    return build_decoder
