"""Compiling nginx `log_format` and Apache `LogFormat` strings to instructions of the field scanner."""

import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from streamrare.errors import InputError
from streamrare.escaping import escape_for_message
from streamrare.formats.kernels import field_scanner as scanner
from streamrare.formats.kernels.field_scanner import ADDRESS, ANY, CLIENT, NUMBER, TIME
from streamrare.formats.scanner_program import Instruction

MAX_FORMAT_LENGTH = 16_384


@dataclass(frozen=True, slots=True)
class Variable:
    """A placeholder of a format string."""

    name: str | None
    """The field that it yields."""
    kind: int = ANY
    has_spaces: bool = False
    is_list: bool = False
    min_length: int = 0
    alias: str | None = None
    """Its name in the server's configuration."""


type Token = str | Variable

_VARIABLES = {
    "_": Variable(None),
    "remote_addr": Variable("client", CLIENT),
    "remote_port": Variable("client_port", NUMBER),
    "remote_user": Variable("user", has_spaces=True),
    "time_local": Variable("time", TIME, min_length=len("01/May/2000:00:00:00 +0000")),
    "time_iso8601": Variable("time", TIME),
    "msec": Variable("time", TIME),
    "request": Variable("request", has_spaces=True),
    "request_method": Variable("method"),
    "request_uri": Variable("url"),
    "uri": Variable("path", has_spaces=True),
    "server_protocol": Variable("protocol"),
    "status": Variable("status", NUMBER),
    "body_bytes_sent": Variable("bytes", NUMBER),
    "bytes_sent": Variable("bytes", NUMBER),
    "request_length": Variable("request_length", NUMBER),
    "request_time": Variable("request_time", NUMBER),
    "http_referer": Variable("referrer"),
    "http_user_agent": Variable("agent", has_spaces=True),
    "http_x_forwarded_for": Variable("forwarded_for", ADDRESS, is_list=True),
    "proxy_add_x_forwarded_for": Variable("forwarded_for", ADDRESS, is_list=True),
}
_TEXT_PREFIXES = ("http_", "sent_http_", "upstream_http_", "cookie_", "request_body", "ssl_client_", "geoip")
_APACHE_VARIABLES = {
    **dict.fromkeys("ah", "remote_addr"),
    **dict.fromkeys("bB", "body_bytes_sent"),
    **dict.fromkeys("DT", "request_time"),
    **{"A": "server_addr", "f": "request_filename", "F": "commit_time", "H": "server_protocol"},
    **{"I": "request_length", "k": "connection_requests", "l": "ident", "L": "request_id"},
    **{"m": "request_method", "O": "bytes_sent", "p": "server_port", "P": "pid", "q": "args", "r": "request"},
    **{"R": "handler", "s": "status", "S": "bytes_transferred", "u": "remote_user", "U": "uri"},
    **{"v": "server_name", "V": "host", "X": "connection_status", "^FB": "first_byte_time"},
}
_APACHE_PREFIXES = {"i": "http_", "o": "sent_http_", "C": "cookie_", **dict.fromkeys("enx", "")}
_NGINX_VARIABLE = re.compile(r"\$(?:\{(\w+)\}|(\w+))", re.ASCII)
_APACHE_DIRECTIVE = re.compile(r"%[<>]?!?[\d,]*[<>]?(?:\{([^}]*)\})?[<>]?(\^[A-Za-z]{2}|[A-Za-z%])")
_STRING = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_CONFIGURATION = re.compile(
    rf"""(?:log_format\s+\w\S*\s+(?:escape=\w+\s+)? | (?i:LogFormat)\s+ | (?i:CustomLog)\s+\S+\s+
    | (?='|"[^"]*(?:\\"|"[\w\s;]*$)))
    (?P<strings>(?:(?:{_STRING})\s*(?:\#.*\s*)*)+) [\w\s=!-]* ;? \s* (?:\#.*)?""",
    re.VERBOSE,
)


def get_variable(name: str) -> Variable:
    """Return the nginx variable `name`. One that is not known yields a field of that name."""
    name = name.lower()
    if name in _VARIABLES:
        return replace(_VARIABLES[name], alias=name)
    has_spaces = name.startswith(_TEXT_PREFIXES) and name != "http_host"
    return Variable(
        name, has_spaces=has_spaces, is_list=name.startswith("upstream_") and not has_spaces, alias=name
    )


def tokenize_nginx_format(text: str, variables: dict[str, Variable] | None = None) -> list[Token]:
    """Split `text` into literals and variables. `variables` take precedence over those of nginx."""
    text = re.sub(r"\$(document_)?uri\$is_args\$(args|query_string)\b", "$request_uri", text)
    tokens: list[Token] = []
    position = 0
    for match in _NGINX_VARIABLE.finditer(text):
        name = match[1] or match[2]
        tokens += text[position : match.start()], (variables or {}).get(name) or get_variable(name)
        position = match.end()
    return [token for token in (*tokens, text[position:]) if token]


def _translate_apache_time(argument: str | None) -> list[Token]:
    if argument is None:
        return ["[", get_variable("time_local"), "]"]
    argument = re.sub("^(begin|end):", "", argument)
    if argument in ("sec", "msec", "usec"):
        return [get_variable("msec")]
    example = "000" if argument.endswith("_frac") else datetime(2000, 5, 1, tzinfo=UTC).strftime(argument)
    opening, closing = ("[", "]") if example.startswith("[") and example.endswith("]") else ("", "")
    min_length = len(example.removeprefix(opening).removesuffix(closing).encode())
    return [opening, Variable("time", min_length=min_length), closing]


def _tokenize_apache_format(text: str) -> list[Token]:
    tokens: list[Token] = []
    parts = _APACHE_DIRECTIVE.split(text.replace("%U%q", "%{request_uri}e"))
    for literal, argument, letter in zip(parts[::3], parts[1::3], parts[2::3], strict=False):
        tokens.append(literal)
        if letter == "%":
            tokens.append("%")
        elif letter == "t":
            tokens += _translate_apache_time(argument)
        elif argument and letter in _APACHE_PREFIXES:
            tokens.append(get_variable(_APACHE_PREFIXES[letter] + re.sub(r"\W", "_", argument)))
        elif letter in _APACHE_VARIABLES:
            is_remote_port = (argument, letter) == ("remote", "p")
            tokens.append(get_variable("remote_port" if is_remote_port else _APACHE_VARIABLES[letter]))
        else:
            raise InputError(f"--log-format has the unknown Apache directive %{letter}")
    return [token for token in (*tokens, parts[-1]) if token]


def _unquote_configuration(text: str) -> str:
    """Return the format string of a pasted directive, of its quoted strings, or of the bare format."""
    text = re.sub(r"\\\r?\n", "", text).strip()
    if match := _CONFIGURATION.fullmatch(text):
        text = "".join(string[1:-1] for string in re.findall(rf"#.*|({_STRING})", match["strings"]))
    elif re.match(r"(?i)log_?format\s", text):
        raise InputError(
            f"--log-format {escape_for_message(text)} is not one directive with balanced quotes: "
            "check the shell's quoting, or give only the format string"
        )
    return (
        re.sub(r"""\\(["'\\t])""", lambda escape: escape[1].replace("t", "\t"), text)
        .removesuffix("\\n")
        .strip()
    )


def parse_format_string(text: str) -> list[Token]:
    """Parse the value of --log-format.

    Args:
        text: An nginx or Apache format string, with or without its directive and quotes.

    Returns:
        Alternating literals and variables, whose names are unique.

    Raises:
        InputError: `text` is too long, has no variable, or has an unknown directive.
    """
    if len(text) > MAX_FORMAT_LENGTH:
        raise InputError(f"--log-format has {len(text):,} characters; the limit is {MAX_FORMAT_LENGTH:,}")
    text = _unquote_configuration(text)
    is_nginx = _NGINX_VARIABLE.search(text)
    tokens = _merge_tokens(tokenize_nginx_format(text) if is_nginx else _tokenize_apache_format(text))
    names: set[str | None] = set()
    for index, token in enumerate(tokens):
        if isinstance(token, Variable):
            # Of two variables for one field, such as two times, the second keeps its own name.
            name = next((name for name in (token.name, token.alias) if name not in names), None)
            tokens[index] = replace(token, name=name)
            names.add(name)
    if not names - {None}:
        raise InputError(
            f"--log-format {escape_for_message(text)} has no variable such as $remote_addr or %h: "
            "put it in single quotes, so that the shell does not expand it"
        )
    return tokens


def _merge_tokens(tokens: list[Token]) -> list[Token]:
    """Join adjacent literals, the parts of one time, and variables that no delimiter separates."""
    merged: list[Token] = []
    for token in tokens:
        match [*merged[-2:], token]:
            case [*_, str(previous), str(literal)]:
                merged[-1] = previous + literal
            case [Variable("time", alias=None) as first, str(gap), Variable("time", alias=None) as last] if (
                len(gap) == 1
            ):
                merged[-2:] = [replace(first, min_length=first.min_length + 1 + last.min_length)]
            case [*_, Variable() as first, Variable() as last] if last.name not in ("url", "path"):
                name = first.name if first.name == last.name else f"{first.name}_{last.name}"
                merged[-1] = Variable(name, min_length=first.min_length + last.min_length)
            case _:
                merged.append(token)
    return merged


def compile_tokens(tokens: list[Token]) -> list[Instruction]:
    """Return the instructions for `tokens`. A last variable reads one word, or with `has_spaces` the rest."""
    instructions = []
    for previous, token, following in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
        if isinstance(token, str):
            if not isinstance(previous, Variable):
                instructions.append(Instruction(scanner.LITERAL, token.encode(errors="surrogateescape")))
            continue
        literal = following.encode(errors="surrogateescape") if isinstance(following, str) else b""
        opcode, stop = scanner.LIST if token.is_list else scanner.WORD, ord(" ")
        if isinstance(following, Variable):
            opcode, stop = scanner.WORD, ord("/")  # as in $host$request_uri
        elif literal.startswith(b'"'):
            opcode = scanner.QUOTED
        elif literal and (token.has_spaces or not literal.startswith(b" ")):
            opcode = scanner.UNTIL
        elif token.has_spaces:
            stop = ord("\n")
        minimum = token.min_length if opcode in (scanner.WORD, scanner.UNTIL) and literal[:1] != b"]" else 0
        instructions.append(Instruction(opcode, literal, token.name, token.kind, stop, minimum=minimum))
    return instructions
