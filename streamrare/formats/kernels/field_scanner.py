"""The field scanner: a backtracking matcher whose programs come from log formats and from patterns.

A program is a table with one instruction per row. The scanner is vectorized: each instruction has a queue of
lines, and runs over all of them in a tight loop, which is several times faster than dispatching per line.

A program has no backward jump, so a line passes an instruction once per attempt. The bounds of what each
instruction read are therefore both the captures and the backtracking stack. A limit on the retries of a line
keeps the time linear in its length.
"""

import numpy as np
from numpy.typing import NDArray

from streamrare.formats.kernels.http import find_client, is_plain_ipv4
from streamrare.formats.kernels.spans import (
    BACKSLASH,
    BACKSLASHED,
    BLOCK,
    COLON,
    COMMA,
    DASH,
    MALFORMED,
    PLAIN,
    QUOTE,
    SPACE,
    Bytes,
    Spans,
    compare_blocks,
    copy_bytes,
    count_trailing_zeros,
    find_closing_quote,
    find_either,
    get_bounds,
    is_digit,
    is_letter,
    load_byte,
    match_block,
    match_digits,
    peek_byte,
    to_byte_array,
)
from streamrare.jit import jit_inline, jit_kernel

type Integers = NDArray[np.int64]
type Indices = NDArray[np.int32]

OPCODE, SLOT, TEXT, LENGTH, STOP, MINIMUM, MAXIMUM, KIND, JUMP_OFFSET, CAN_RETRY, NEXT = range(11)
"""TEXT is an offset into the constants: of a literal of LENGTH bytes, or of a 256-byte class table.
NEXT is the instruction that follows a success, with jumps resolved."""

(
    UNTIL,
    WORD,
    LIST,
    QUOTED,
    LITERAL,
    GREEDY,
    LAZY,
    BRANCH,
    JUMP,
    MARK,
    CAPTURE,
    START,
    END,
    BOUNDARY,
    ACCEPT,
) = range(15)
"""Opcodes. The first five read a value of at least MINIMUM bytes and then the literal.

UNTIL: the value ends at any occurrence of the literal, the nearest first.
WORD: it ends at the first STOP byte or at the end of the line.
LIST: likewise, but `a, b` and `a : b` are one value.
QUOTED: it ends at the first unescaped quote. LITERAL: it is empty.
GREEDY, LAZY: MINIMUM to MAXIMUM bytes of a class, the longest or the shortest run first.
BRANCH: continue, and after a failure jump. MARK, CAPTURE: the bounds of a group.
START, END, BOUNDARY: `^`, `$`, `\\b`.
"""

ANY, NUMBER, TIME, CLIENT, ADDRESS = range(5)
"""Kinds of value. An invalid NUMBER, TIME or CLIENT fails the match, and an invalid ADDRESS is null."""

IN_CLASS, MAY_FOLLOW = 1, 2
"""Bits of a class table: the byte is in the class; the rest of the program can start with it."""

IS_NUMBER_BYTE = to_byte_array(bytes(code in b"0123456789.+-" for code in range(256)))
MAX_TIME_BYTES = 48
GROUP_SIZE = 128
"""Lines that run together. Their text stays in the first-level cache, and their indices fit a byte."""
STARTS, STOPS = range(2)
"""Planes of `trace`: by instruction and line, the value's bounds. The start is -1 off the line's path."""
FIRSTS, ENDS, RESUMES, RETRIES, ESCAPES = LINE_PLANES = range(5)
"""Planes of `state`: by line, its bounds, one more than the stop that failed (or 0), its retries left, and
whether a quoted value had a backslash."""


@jit_kernel
def _matches_long_literal(data: Bytes, index: int, constants: Bytes, text: int, length: int) -> bool:
    while length > 0 and load_byte(data, index + length - 1) == load_byte(constants, text + length - 1):
        length -= 1
    return length == 0


@jit_inline
def _matches_literal(data: Bytes, index: int, end: int, constants: Bytes, text: int, length: int) -> bool:
    if index + length > end:
        return False
    if length <= BLOCK and index + BLOCK <= len(data):
        return count_trailing_zeros(~compare_blocks(data, index, constants, text)) >= length
    return _matches_long_literal(data, index, constants, text, length)


@jit_inline
def _find_literal(
    data: Bytes, index: int, end: int, constants: Bytes, text: int, length: int, first: int, last: int
) -> int:
    """Return the index of the next occurrence of a literal with the outer bytes `first` and `last`, or -1."""
    while index + length <= end:
        candidates, step = 1, 1
        if index + length + 2 * BLOCK <= len(data):
            candidates, step = (
                match_block(data, index, first) & match_block(data, index + length - 1, last),
                BLOCK,
            )
        while candidates:
            candidate = index + count_trailing_zeros(candidates)
            if _matches_literal(data, candidate, end, constants, text, length):
                return candidate
            candidates &= candidates - 1
        index += step
    return -1


@jit_inline
def _is_word_byte(code: int) -> bool:
    return is_digit(code) or is_letter(code) or code == 95


@jit_inline
def _read_delimited(
    data: Bytes,
    step: Integers,
    constants: Bytes,
    queue: Bytes,
    starts: Indices,
    stops: Indices,
    state: Indices,
) -> None:
    """Run an instruction that reads a value and a literal. A line that fails gets a stop of -1."""
    opcode, text, length, minimum = step[OPCODE], step[TEXT], step[LENGTH], step[MINIMUM]
    ends, resumes, code = state[ENDS], state[RESUMES], np.uint8(step[STOP])
    if opcode == UNTIL:
        first, last = constants[text], constants[text + length - 1]
        for line in queue:
            start = max(resumes[line], starts[line] + minimum)
            stops[line], resumes[line] = (
                _find_literal(data, start, ends[line] + 0, constants, text, length, first, last),
                0,
            )
        return
    if opcode == QUOTED:
        for line in queue:
            end = ends[line] + 0
            stop, style = find_closing_quote(data, starts[line] + 0, end)
            stops[line] = stop if _matches_literal(data, stop, end, constants, text, length) else -1
            state[ESCAPES, line] |= style
    elif opcode == LITERAL:
        for line in queue:
            stop = starts[line] + 0
            stops[line] = (
                stop if _matches_literal(data, stop, ends[line] + 0, constants, text, length) else -1
            )
    else:
        for line in queue:
            end = ends[line] + 0
            stop = find_either(data, starts[line] + minimum, end, code, code)  # type: ignore[arg-type]
            while opcode == LIST and starts[line] < stop < end:
                is_colon = peek_byte(data, stop + 1, end) == COLON and peek_byte(data, stop + 2, end) == SPACE
                if not is_colon and load_byte(data, stop - 1) != COMMA:
                    break
                stop = find_either(data, stop + 1 + 2 * is_colon, end, SPACE, SPACE)
            stops[line] = stop if _matches_literal(data, stop, end, constants, text, length) else -1


@jit_inline
def _read_class(
    data: Bytes,
    step: Integers,
    constants: Bytes,
    queue: Bytes,
    starts: Indices,
    stops: Indices,
    state: Indices,
) -> None:
    """Run GREEDY or LAZY. Only a run that the rest of the program can follow is tried."""
    text, code, ends, resumes = step[TEXT], np.uint8(step[STOP]), state[ENDS], state[RESUMES]
    for line in queue:
        start, end, resume = starts[line] + 0, ends[line] + 0, resumes[line] + 0
        shortest, longest = start + step[MINIMUM], min(start + step[MAXIMUM], end)
        if step[OPCODE] == GREEDY:
            stop = resume - 2 if resume else start
            if not resume and step[STOP] >= 0:
                stop = find_either(data, start, longest, code, code)  # type: ignore[arg-type]
            elif not resume:
                while stop < longest and load_byte(constants, text + load_byte(data, stop)) & IN_CLASS:
                    stop += 1
            while (
                shortest <= stop < end and not load_byte(constants, text + load_byte(data, stop)) & MAY_FOLLOW
            ):
                stop -= 1
        else:
            stop, shortest = max(resume - 1, start), max(shortest, resume)
            while stop < end:
                flags = load_byte(constants, text + load_byte(data, stop))
                if stop >= shortest and flags & MAY_FOLLOW:
                    break
                if stop == longest or not flags & IN_CLASS:
                    stop = -1
                    break
                stop += 1
        stops[line], resumes[line] = stop if stop >= shortest else -1, 0


@jit_inline
def _test_positions(
    data: Bytes, opcode: int, queue: Bytes, starts: Indices, stops: Indices, state: Indices
) -> None:
    """Run an instruction that reads nothing."""
    for line in range(GROUP_SIZE):
        stops[line] = starts[line]
    if opcode >= START:
        for line in queue:
            index, first, end = starts[line] + 0, state[FIRSTS, line], state[ENDS, line] + 0
            is_match = index == (first if opcode == START else end)
            if opcode == BOUNDARY:
                follows_word = index > first and _is_word_byte(load_byte(data, index - 1))
                is_match = follows_word != _is_word_byte(peek_byte(data, index, end))
            stops[line] = index if is_match else -1


@jit_inline
def _check_kind(
    data: Bytes, kind: int, queue: Bytes, starts: Indices, stops: Indices, state: Indices
) -> None:
    """Fail each line whose value is not of `kind`, keeping its stop in RESUMES for a retry."""
    for line in queue:
        start, stop = starts[line] + 0, stops[line] + 0
        if stop < 0:
            continue
        if kind == TIME:
            is_match = 8 <= stop - start <= MAX_TIME_BYTES and is_digit(load_byte(data, start))
        elif kind == NUMBER:
            index = start
            if start + BLOCK <= len(data):
                index = min(start + count_trailing_zeros(~match_digits(data, start)), stop)
            while index < stop and load_byte(IS_NUMBER_BYTE, load_byte(data, index)):
                index += 1
            is_match = index == stop > start
        else:
            is_match = (
                is_plain_ipv4(data, start, stop) or find_client(data, start, stop, kind == CLIENT)[1] >= 0
            )
        if not is_match:
            stops[line], state[RESUMES, line] = -1, stop + 1


@jit_inline
def _is_placeholder(data: Bytes, start: int, stop: int) -> bool:
    """Return whether a value of one or two bytes is `-`, or the `""` that Apache writes for an empty user."""
    code = DASH if stop - start == 1 else QUOTE
    return load_byte(data, start) == code and load_byte(data, stop - 1) == code


@jit_inline
def _store_captures(
    data: Bytes, step: Integers, starts: Indices, stops: Indices, escapes: Indices, values: Spans
) -> None:
    """Store the values of one instruction. Those of a log format may be a dash for none, or have escapes."""
    kind, is_delimited = step[KIND], step[OPCODE] < LITERAL
    for line in range(len(values)):
        start, stop, style = starts[line] + 0, stops[line] + 0, PLAIN
        if start < 0 or stop < 0:
            continue
        if kind >= CLIENT and not is_plain_ipv4(data, start, stop):
            start, stop = find_client(data, start, stop, kind == CLIENT)
        elif step[OPCODE] == QUOTED:
            style = escapes[line]
        elif kind == ANY and is_delimited and find_either(data, start, stop, BACKSLASH, BACKSLASH) < stop:
            style = BACKSLASHED
        if stop - start > 2 or (stop > start and not (is_delimited and _is_placeholder(data, start, stop))):
            values[line, 0], values[line, 1], values[line, 2] = start, stop, style


@jit_inline
def _unwind_path(
    program: Integers, counter: int, line: int, trace: Indices, sizes: Integers, state: Indices
) -> int:
    """Undo a line's path from the instruction that failed. Return the instruction to queue it for, or -1."""
    if not (program[counter, CAN_RETRY] and state[RESUMES, line]):
        trace[counter, STARTS, line], state[RESUMES, line] = -1, 0
        counter -= 1
        while counter >= 0:
            if sizes[counter] >= 0 and trace[counter, STARTS, line] >= 0:
                if program[counter, CAN_RETRY] and state[RETRIES, line] > 0:
                    state[RESUMES, line] = trace[counter, STOPS, line] + 1
                    break
                trace[counter, STARTS, line] = -1
            counter -= 1
    return counter


@jit_inline
def _open_queue(counter: int, trace: Indices, sizes: Integers) -> None:
    """Clear the trace of an instruction that no line of the group has reached, which has a size of -1."""
    if sizes[counter] < 0:
        sizes[counter] = 0
        for line in range(GROUP_SIZE):
            trace[counter, STARTS, line] = -1


@jit_inline
def _advance_lines(
    counter: int, target: int, length: int, trace: Indices, queues: Bytes, sizes: Integers, failures: Bytes
) -> int:
    """Move the lines that passed to `target` and the others to `failures`. Return the failure count."""
    starts, stops, target_starts = trace[counter, STARTS], trace[counter, STOPS], trace[target, STARTS]
    queue, target_queue = queues[counter][: sizes[counter]], queues[target]
    sizes[counter] = signs = 0
    if sizes[target] < 0:
        # On the first visit, the lines with a start are those of the queue, so this loop can be vectorized.
        for line in range(GROUP_SIZE):
            signs |= ~starts[line] & stops[line]
            target_starts[line] = stops[line] + length if starts[line] | stops[line] >= 0 else -1
        sizes[target] = 0
        if signs >= 0:
            copy_bytes(target_queue, 0, queue, 0, len(queue))
            sizes[target] = len(queue)
            return 0
    size, failure_count = sizes[target], 0
    for line in queue:
        if stops[line] >= 0:
            target_starts[line], target_queue[size] = stops[line] + length, line
            size += 1
        else:
            failures[failure_count] = line
            failure_count += 1
    sizes[target] = size
    return failure_count


@jit_kernel
def scan_fields(
    data: Bytes,
    lines: Spans,
    statuses: Bytes,
    program: Integers,
    constants: Bytes,
    max_retries: int,
    limit_status: int,
    trace: Indices,
    queues: Bytes,
    sizes: Integers,
    state: Indices,
    values: Spans,
) -> None:
    """Store the captures of each line, or set its status: MALFORMED, or at `max_retries` `limit_status`."""
    accept = len(program) - 1
    for first_row in range(0, len(lines), GROUP_SIZE):
        line_count, counter = min(GROUP_SIZE, len(lines) - first_row), first_row * 0
        for index in range(len(sizes)):
            sizes[index] = -1
        _open_queue(counter, trace, sizes)
        size = 0
        for line in range(line_count):
            start, state[ENDS, line] = get_bounds(lines, first_row + line)
            state[FIRSTS, line], state[RESUMES, line], state[RETRIES, line] = start, 0, max_retries
            state[ESCAPES, line] = PLAIN
            if not statuses[first_row + line]:
                trace[0, STARTS, line], queues[0, size] = start, line
                size += 1
        sizes[0], restart = size, accept

        while counter < accept:
            if sizes[counter] > 0:
                step, queue = program[counter], queues[counter][: sizes[counter]]
                starts, stops, opcode = trace[counter, STARTS], trace[counter, STOPS], step[OPCODE]
                if opcode <= LITERAL:
                    _read_delimited(data, step, constants, queue, starts, stops, state)
                    if ANY < step[KIND] <= CLIENT:
                        _check_kind(data, step[KIND], queue, starts, stops, state)
                elif opcode <= LAZY:
                    _read_class(data, step, constants, queue, starts, stops, state)
                else:
                    _test_positions(data, opcode, queue, starts, stops, state)

                failures = queues[accept + 1]
                failure_count = _advance_lines(
                    counter, step[NEXT], step[LENGTH], trace, queues, sizes, failures
                )

                for index in range(failure_count):
                    line = failures[index] + 0
                    state[RETRIES, line] -= 1
                    state[RESUMES, line] *= state[RETRIES, line] > 0
                    target = _unwind_path(program, counter, line, trace, sizes, state)
                    if target < 0:
                        statuses[first_row + line] = MALFORMED if state[RETRIES, line] > 0 else limit_status
                        continue
                    if program[target, OPCODE] == BRANCH:
                        start, trace[target, STARTS, line] = trace[target, STARTS, line] + 0, -1
                        target += program[target, JUMP_OFFSET]
                        _open_queue(target, trace, sizes)
                        trace[target, STARTS, line], state[RESUMES, line] = start, 0
                    queues[target, sizes[target]] = line
                    sizes[target] += 1
                    restart = min(restart, target)
            counter += 1
            if counter == accept:
                counter, restart = restart, accept

        for counter in range(accept):
            step = program[counter]
            if step[SLOT] >= 0 and sizes[counter] >= 0:
                # A CAPTURE reads from its MARK to its own position.
                starts = trace[counter + step[JUMP_OFFSET], STARTS]
                stops = trace[counter, STARTS if step[OPCODE] == CAPTURE else STOPS]
                _store_captures(
                    data,
                    step,
                    starts,
                    stops,
                    state[ESCAPES],
                    values[step[SLOT]][first_row : first_row + line_count],
                )
