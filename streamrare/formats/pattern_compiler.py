"""Compiling the common subset of RE2's syntax to instructions of the field scanner.

The subset is literals, repeated byte classes, groups, alternatives, optional groups, groups with a small
fixed count, `^`, `$` and `\\b`. The scanner tries choices in RE2's order, so both find the same match.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from streamrare.formats.kernels import field_scanner as scanner
from streamrare.formats.scanner_program import ALL_BYTES, UNBOUNDED, Instruction, build_choice

MAX_INSTRUCTIONS = 500
MAX_NESTING = 50
BRACKET_CLASS = r"\[\^?+\]?+(?:\[:\^?\w+:\]|\\.|[^\]])*+\]"
_TOKEN = re.compile(
    rf"""(?P<token> \(\?P?<\w+> | \(\?[\w-]*[:)] | {BRACKET_CLASS} | \\x[0-9a-fA-F]{{2}} | \\. | . )
    (?P<repeat> (?: [*+?] | \{{(?:0|[1-9]\d*)(?:,(?:0|[1-9]\d*)?)?\}} ) \?? )?""",
    re.VERBOSE | re.DOTALL,
)
_ASSERTIONS = {
    "^": scanner.START,
    r"\A": scanner.START,
    "$": scanner.END,
    r"\z": scanner.END,
    r"\b": scanner.BOUNDARY,
}
_UNSUPPORTED = Instruction(-1)


class _UnsupportedSyntaxError(Exception):
    """The construct changes the meaning of the text around it, so not even a required literal is known."""


@dataclass(frozen=True, slots=True)
class CompiledPattern:
    instructions: list[Instruction] | None
    """A search for the whole pattern, unless it is outside the subset."""
    prefilter: list[Instruction] | None
    """A search for the longest literal that every match contains, unless `instructions` start with one."""


def _parse_repeat(repeat: str) -> tuple[int, int, bool]:
    """Return the minimum and maximum count, and whether the fewest are preferred."""
    is_lazy = len(repeat) > 1 and repeat.endswith("?")
    counts = {"": "1", "*": "0,", "+": "1,", "?": "0,1"}.get(repeat[:1], repeat.strip("{}?")).split(",")
    return int(counts[0]), int(counts[-1] or UNBOUNDED), is_lazy


def _repeat_group(body: list[Instruction], repeat: str) -> list[Instruction]:
    minimum, maximum, is_lazy = _parse_repeat(repeat)
    if (minimum, maximum) == (0, 1):
        return build_choice([[], body] if is_lazy else [body, []])
    has_capture = any(step.name for step in body)
    if minimum == maximum == 1 or (
        minimum == maximum <= 8 and len(body) < MAX_INSTRUCTIONS and not has_capture
    ):
        return body * minimum
    return [_UNSUPPORTED]


class _Parser:
    """A recursive-descent parser of an expression that RE2 has accepted."""

    def __init__(self, expression: str, get_byte_class: Callable[[str], frozenset[int]]) -> None:
        self._tokens = ((match["token"], match["repeat"] or "") for match in _TOKEN.finditer(expression))
        self._get_byte_class = get_byte_class
        self.required_literals: list[bytes] = []

    def parse_group(self, depth: int, name: str | None = None) -> list[Instruction]:
        """Parse up to the closing parenthesis and its repeat, or to the end."""
        alternatives: list[list[Instruction]] = [[]]
        known_count, literal, repeat = len(self.required_literals), b"", ""
        for token, repeat in self._tokens:
            if not repeat and re.fullmatch(r"[^\\.^$|()\[]|\\[^\w\x80-\U0010ffff]", token):
                literal += token[-1].encode(errors="surrogateescape")
                continue
            self._append_literal(alternatives[-1], literal)
            literal = b""
            if token == ")":
                break
            if token == "|":
                alternatives.append([])
            else:
                alternatives[-1] += self._parse_atom(token, repeat, depth)
        else:
            self._append_literal(alternatives[-1], literal)
            repeat = ""
        if len(alternatives) > 1 or not _parse_repeat(repeat)[0]:
            del self.required_literals[known_count:]
        body = build_choice(alternatives)
        if name:
            capture = Instruction(scanner.CAPTURE, name=name, jump_offset=-len(body) - 1)
            body = [Instruction(scanner.MARK), *body, capture]
        return _repeat_group(body, repeat)

    def _append_literal(self, instructions: list[Instruction], literal: bytes) -> None:
        if literal:
            instructions.append(Instruction(scanner.LITERAL, literal))
            self.required_literals.append(literal)

    def _parse_atom(self, token: str, repeat: str, depth: int) -> list[Instruction]:
        if token.startswith("("):
            if depth == MAX_NESTING or not re.fullmatch(r"\((\?:|\?P?<\w+>)?", token):
                raise _UnsupportedSyntaxError
            return self.parse_group(depth + 1, token.partition("<")[2].removesuffix(">") or None)
        if token in _ASSERTIONS:
            return [_UNSUPPORTED if repeat else Instruction(_ASSERTIONS[token])]
        if re.fullmatch(r"\\[QpPx\d]", token):
            raise _UnsupportedSyntaxError
        if token == r"\B" or not token.isascii():
            return [_UNSUPPORTED]
        minimum, maximum, is_lazy = _parse_repeat(repeat)
        byte_class = self._get_byte_class(token)
        excluded = ALL_BYTES - byte_class
        stop = min(excluded) if len(excluded) == 1 else -1
        opcode = scanner.LAZY if is_lazy else scanner.GREEDY
        return [Instruction(opcode, stop=stop, byte_class=byte_class, minimum=minimum, maximum=maximum)]


def compile_pattern(
    expression: str, get_byte_class: Callable[[str], frozenset[int]], is_binary: bool
) -> CompiledPattern:
    """Compile a search for `expression`, and one for its longest required literal.

    Args:
        expression: A valid RE2 expression.
        get_byte_class: Returns the bytes that an atom such as `\\w` or `[^ ]` matches.
        is_binary: The expression matches bytes, not characters.

    Returns:
        Whichever of the two searches can be compiled.
    """
    parser = _Parser(expression, get_byte_class)
    try:
        body = parser.parse_group(0)
    except _UnsupportedSyntaxError:
        return CompiledPattern(None, None)
    literal = max(parser.required_literals, key=len, default=b"")
    prefilter = [Instruction(scanner.UNTIL, literal)] if literal else None
    if not is_binary or not body or _UNSUPPORTED in body or len(body) > MAX_INSTRUCTIONS:
        return CompiledPattern(None, prefilter)
    if body[0].opcode == scanner.START:
        return CompiledPattern(body, prefilter)
    if body[0].opcode == scanner.LITERAL:
        return CompiledPattern([replace(body[0], opcode=scanner.UNTIL), *body[1:]], None)
    return CompiledPattern([Instruction(scanner.LAZY, byte_class=ALL_BYTES), *body], prefilter)
