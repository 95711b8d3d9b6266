"""One source made of the readers of several kinds of input."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Protocol

from streamrare.sources.partition import Partition, Progress
from streamrare.sources.state import SourceState


class InputReader(Protocol):
    """Reads one kind of input. Except for `update_state`, its methods are those of `Source`."""

    def list_partitions(self) -> list[Partition]: ...

    def has_ended(self) -> bool:
        return False

    def get_progress(self) -> Progress: ...

    def get_drop_counts(self) -> dict[str, int]:
        return {}

    def update_state(self, state: SourceState) -> None:
        """Write this reader's positions into `state`, if it can resume."""
        return

    def stop(self) -> None: ...

    def close(self) -> None: ...


class CompositeSource:
    """A `Source` over `readers`. It keeps the positions in `state` that no reader replaces."""

    def __init__(self, readers: Sequence[InputReader], state: SourceState) -> None:
        self._readers, self._state = readers, state

    def list_partitions(self) -> list[Partition]:
        return [partition for reader in self._readers for partition in reader.list_partitions()]

    def has_ended(self) -> bool:
        return all(reader.has_ended() for reader in self._readers)

    def get_progress(self) -> Progress:
        return sum_progress(reader.get_progress() for reader in self._readers)

    def get_drop_counts(self) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for reader in self._readers:
            counts.update(reader.get_drop_counts())
        return dict(counts)

    def snapshot(self) -> bytes:
        for reader in self._readers:
            reader.update_state(self._state)
        return self._state.encode()

    def stop(self) -> None:
        for reader in self._readers:
            reader.stop()

    def close(self) -> None:
        for reader in self._readers:
            reader.close()


class FinitePartition(Partition, Protocol):
    """A partition that has an end, and no position to resume from."""

    has_ended: bool = False

    def get_progress(self) -> Progress: ...

    def stop(self) -> None:
        self.has_ended = True

    def close(self) -> None: ...


class PartitionList(InputReader):
    """A fixed list of finite partitions."""

    def __init__(self, partitions: Sequence[FinitePartition]) -> None:
        self._partitions = partitions

    def list_partitions(self) -> list[Partition]:
        return [partition for partition in self._partitions if not partition.has_ended]

    def has_ended(self) -> bool:
        return all(partition.has_ended for partition in reversed(self._partitions))

    def get_progress(self) -> Progress:
        return sum_progress(partition.get_progress() for partition in self._partitions)

    def stop(self) -> None:
        for partition in self._partitions:
            partition.stop()

    def close(self) -> None:
        for partition in self._partitions:
            partition.close()


def sum_progress(parts: Iterable[Progress]) -> Progress:
    """Add up `parts`. The total is None if that of any part is."""
    read_bytes = 0
    total_bytes: int | None = 0
    for count, size in parts:
        read_bytes += count
        total_bytes = None if size is None or total_bytes is None else total_bytes + size
    return read_bytes, total_bytes
