"""Assembling and running the programs of the field scanner."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamrare.formats.kernels import field_scanner as scanner
from streamrare.formats.kernels.spans import BLOCK, MALFORMED, Bytes, Spans, to_byte_array

UNBOUNDED = 1 << 40
ALL_BYTES = frozenset(range(256))


@dataclass(frozen=True, slots=True)
class Instruction:
    """One step of a program. `kernels.field_scanner` defines the opcodes and their operands."""

    opcode: int
    literal: bytes = b""
    name: str | None = None
    """The capture that receives the value."""
    kind: int = scanner.ANY
    stop: int = -1
    byte_class: frozenset[int] = frozenset()
    minimum: int = 0
    maximum: int = UNBOUNDED
    jump_offset: int = 0


def build_choice(alternatives: Sequence[list[Instruction]]) -> list[Instruction]:
    """Return instructions that try each of `alternatives` in order."""
    instructions = alternatives[-1]
    for alternative in reversed(alternatives[:-1]):
        jump = [Instruction(scanner.JUMP, jump_offset=len(instructions) + 1)] if instructions else []
        branch = Instruction(scanner.BRANCH, jump_offset=len(alternative) + len(jump) + 1)
        instructions = [branch, *alternative, *jump, *instructions]
    return instructions


def _compute_first_bytes(instructions: Sequence[Instruction]) -> list[frozenset[int]]:
    """Return, for each instruction, a superset of the bytes that a match from it on can start with."""
    first_bytes = [ALL_BYTES] * len(instructions)
    for index, instruction in reversed(list(enumerate(instructions))):
        match instruction.opcode:
            case scanner.LITERAL:
                first_bytes[index] = frozenset(instruction.literal[:1])
            case scanner.GREEDY | scanner.LAZY:
                first_bytes[index] = instruction.byte_class.union(
                    () if instruction.minimum else first_bytes[index + 1]
                )
            case scanner.BRANCH:
                first_bytes[index] = first_bytes[index + 1] | first_bytes[index + instruction.jump_offset]
            case scanner.JUMP:
                first_bytes[index] = first_bytes[index + instruction.jump_offset]
            case scanner.MARK | scanner.CAPTURE | scanner.START | scanner.BOUNDARY:
                first_bytes[index] = first_bytes[index + 1]
            case scanner.END:
                first_bytes[index] = frozenset()
    return first_bytes


class Program:
    """`instructions`, assembled to capture `names`. It is immutable, so threads may share it."""

    def __init__(self, instructions: Sequence[Instruction], names: Sequence[str]) -> None:
        instructions = [*instructions, Instruction(scanner.ACCEPT)]
        first_bytes = _compute_first_bytes(instructions)
        slots = {name: slot for slot, name in enumerate(names)}
        constants, rows = bytearray(), []
        for index, step in enumerate(instructions):
            slot = -1 if step.name is None else slots.get(step.name, -1)
            operands = len(step.literal), step.stop, step.minimum, step.maximum, step.kind, step.jump_offset
            can_retry = step.opcode in (scanner.UNTIL, scanner.BRANCH) or (
                step.minimum < step.maximum
                and bool(step.byte_class)
                and not step.byte_class.isdisjoint(first_bytes[index + 1])
            )
            following = index + (step.jump_offset if step.opcode == scanner.JUMP else 1)
            while following < len(instructions) and instructions[following].opcode == scanner.JUMP:
                following += instructions[following].jump_offset
            rows.append((step.opcode, slot, len(constants), *operands, can_retry, following))
            constants += step.literal
            if step.opcode in (scanner.GREEDY, scanner.LAZY):
                table = np.zeros(256, np.uint8)
                table[list(step.byte_class)] = scanner.IN_CLASS
                table[list(first_bytes[index + 1])] |= scanner.MAY_FOLLOW
                constants += table.tobytes()
        self.names = tuple(names)
        self._table: NDArray[np.int64] = np.array(rows, np.int64)
        self._constants = to_byte_array(bytes(constants) + bytes(BLOCK))

    def match_spans(
        self, data: Bytes, spans: Spans, statuses: Bytes, max_retries: int, limit_status: int = MALFORMED
    ) -> dict[str, Spans]:
        """Match each span of `data` whose status is 0, and return the spans of each capture.

        A row that does not match gets the status MALFORMED, or `limit_status` after `max_retries` failures.
        """
        values = np.zeros((len(self.names), len(spans), 3), np.int32)
        step_count = len(self._table)
        trace = np.empty((step_count, 2, scanner.GROUP_SIZE), np.int32)
        queues = np.empty(
            (step_count + 1, scanner.GROUP_SIZE), np.uint8
        )  # the last holds the lines that failed
        sizes = np.empty(step_count, np.int64)
        state = np.empty((len(scanner.LINE_PLANES), scanner.GROUP_SIZE), np.int32)
        program = self._table, self._constants, max_retries, limit_status
        scanner.scan_fields(data, spans, statuses, *program, trace, queues, sizes, state, values)
        return dict(zip(self.names, values, strict=True))
