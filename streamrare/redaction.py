"""Two levels of protection for values from the input.

`redact_value` is for records, state and error messages: it removes the parts that look like credentials.
`mask_value` is for notifications: it keeps only the shape, so `/user/81734` becomes `/user/<digits>`.

Every pattern is anchored by a literal or a lookbehind and has possessive or bounded repeats, which keeps
the time linear in the length of the value.
"""

import re
import zlib
from collections.abc import Iterable
from functools import lru_cache

lazy import pyarrow as pa

lazy from streamrare.arrow_text import Column, build_binary_array, cast_to_text

REDACTED = "<redacted>"

_NAME_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_NAME = re.compile(
    r"(?:pass(?:word|wd|phrase|code)|secret|token|cookies?|credentials?|authorization|sess(?:ion)?_?id"
    r"|(?:api|access|private|secret|auth|session|license|signing|encryption)_?key"
    r"|(?:card|cc)_?(?:number|num|no)|(?<![a-z])(?:pass|pwd?|pin|otp|jwt|bearer|csrf|xsrf|cvv|ssn|auth(?=$)"
    r"|session(?=$)|sid|sig))(?![a-z])"
)
_METADATA_WORDS = frozenset(
    "age count enabled error expired expires expiry kind length method reason result size status ttl type "  # noqa: SIM905
    "valid version".split()
)
"""A name that ends in one of these describes a secret and does not hold it, as in `token_type`."""
_DIGEST_WORDS = frozenset(
    "build commit digest image release rev revision sha span trace version".split()  # noqa: SIM905
)
"""A field with one of these in its name holds long hexadecimal values that are no credentials."""

_USERINFO = re.compile(r"(?<=://)(?:[^\s/:@?#]*+:(?!\d{1,5}(?:[/?#\s]|$))[^\s@]{0,256}+@)?(?:[^\s/@?#]*+@)*+")
_REQUEST_TARGET = re.compile(r"((?:[A-Z]{3,7} )?(?:/|\w++://)[^\s?#]*+)([?#].*?)( HTTP/[\d.]++)?", re.DOTALL)
_QUERY = re.compile(r"""(?<!\()\?[\w%][^\s"]*+|\#[\w.%/!-]++[=?][^\s"]*+""")
_QUERY_VALUE = re.compile(r"(?<=[?&;#])(?:([^=&;#?%]*+=)[^&#]*+|[^&#]++)")
_ENCODED_QUERY = re.compile(r"""(%(?:25)?(?:3F|3D|23|3B|3A%(?:25)?2F))[^\s"?]++""", re.IGNORECASE)
_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]++)(?:\\?["'\]])?(?: ?(?:=>|[=:]) ?|(?P<space> (?:is )?))(?=\S)"""
)
_ASSIGNED_VALUE = re.compile(
    r"""\\"(?:(?!\\").)*+(?:\\")?|"(?:[^"\\]|\\.)*+"?|'[^']*+'?"""
    r"""|(?:(?:Basic|Bearer|Digest|Negotiate|Token) )?[^\s&"]++(?:(?<=;) [\w.-]++=[^\s"]*+)*+""",
    re.IGNORECASE,
)
_PLACEHOLDER = re.compile(r"<[\w*]{1,16}>")
_CHECKSUM_SUFFIX = re.compile(r" \([0-9a-f]{8}\)\Z")
_SECRET_HINT = re.compile(
    r"pass|pw|secret|token|cookie|credential|auth|sess|key|card|cc|pin|otp|jwt|bearer|srf|cvv|ssn|si[dg]"
)
_SECRET_SEGMENT = re.compile(
    r"(/[\w-]{0,24}?(?:reset|verif|confirm|activat|invit|unsubscribe|token|magic|recover|secret|passw|session"
    r"|webhook|api[_-]?key)[a-z_-]{0,24}+/)((?:[^\s/?#\"]*+/?)++)",
    re.IGNORECASE,
)
_ROUTE_SEGMENT = re.compile(r"(?:[a-z]{1,14}+[_.-]?){0,8}+|[A-Z][a-z]++|v\d|\d{1,4}|<\w++>")
_EMAIL = re.compile(
    r"(?<![\w.+%-])(?:(?!%40)[\w.+%-])++(?:@|%40)(?:[\w-]++\.)++(?!(?:png|jpe?g|gif|svg|webp|service)\b)[^\W\d_]{2,}+"
)
_KNOWN_TOKEN = re.compile(
    r"(?<![\w-])(?:eyJ[\w-]{8,}+(?:\.[\w-]*+)*+|(?:AKIA|ASIA)[A-Z0-9]{16}\b"
    r"|(?:[spr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|whsec_)[\w-]{6,}+|sk-[\w-]{20,}+)"
    r"|-----BEGIN [A-Z ]{0,24}PRIVATE KEY(?s:.*+)"
)
_LONG_RUN = re.compile(r"(?<![A-Za-z0-9_+-])[A-Za-z0-9_+-]{16,}+={0,2}")
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_LONG_HEX = re.compile(r"(?<![0-9a-f])[0-9a-f]{24,}", re.IGNORECASE)
_IDENTIFIER = re.compile(rf"{_UUID}|(?<![a-z0-9])[0-9a-f]++(?![a-z0-9])", re.IGNORECASE)
_CHARACTER_RUN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_CARD_NUMBER = re.compile(r"(?<![\w.-])[3-6]\d{3}(?:[ -]?\d){11,12}(?![\w-])")

_SHAPE_PATTERNS = {
    f"<{kind}>": re.compile(pattern, re.IGNORECASE)
    for kind, pattern in {
        "digits": r"\d+",
        "ipv4": r"\d{1,3}(\.\d{1,3}){3}",
        "uuid": _UUID,
        "date": r"\d{4}-\d\d-\d\d([t ][\d:.+z-]+)?",
        "number": r"[+-]?\d*\.?\d+",
        "ipv6": r"(?=.*::|(.*:){7})[0-9a-f:.]{2,45}",
        "hex": r"[0-9a-f]{8,}",
        "email": r"[^\s@]+@[\w-]+(\.[\w-]+)+|<email>",
        "word": r"[^\W\d_]+",
        "token": rf"[\w.+/=-]+|{REDACTED}",
    }.items()
}
# Kept inside a path, where they say which route grew. No word here is a usual account name by itself.
_ROUTE_WORDS = frozenset(
    """
    account accounts api app article articles assets auth blog callback cart categories category checkout
    comment comments config customer customers docs download downloads edit event events feed file files
    graphql health image images img index invoice invoices item items job jobs login logout media message
    messages metrics oauth order orders page pages payment payments post posts product products profile
    project projects report reports reset search session sessions settings shop static status tag tags token
    upload uploads user users v1 v2 v3 v4 verify wp-admin wp-content wp-includes wp-login xmlrpc
    """.split()  # noqa: SIM905
)
_EXTENSION = re.compile(
    r"(.*?)(\.(?:aspx?|bak|cgi|css|env|gif|gz|html?|ico|jpe?g|js|json|jsp|pdf|php|png|sql|svg|txt|xml|zip))?\Z",
    re.DOTALL,
)
_URL = re.compile(r"(?P<site>https?://[^/?#]*)?(?P<path>/[^?#]*)?(?P<query>[?#].*)?", re.DOTALL)
_MAX_SHAPE_CHARACTERS = 300
_MAX_SHAPE_SEGMENTS = 8


def _split_name(name: str) -> list[str]:
    return [word.lower() for word in _NAME_WORD.findall(name)]


@lru_cache(maxsize=1024)
def is_secret_field(field: str) -> bool:
    """Return whether `field` is named like a password, a token or a cookie.

    >>> [is_secret_field(name) for name in ("user.apiKey", "http_cookie", "token_type", "prompt_tokens")]
    [True, True, False, False]
    """
    parts = [words for part in re.split(r"[,+]", field) if (words := _split_name(part))]
    return any(words[-1] not in _METADATA_WORDS and _SECRET_NAME.search("_".join(words)) for words in parts)


def _redact_query(query: str) -> str:
    return _QUERY_VALUE.sub(r"\1", query)


def _redact_assignments(text: str) -> str:
    """Redact the value in `password=x`, `"token": "x"` and `Bearer x`."""
    parts, end = [], 0
    for assignment in _ASSIGNMENT.finditer(text):
        name = assignment["name"]
        if assignment.start() < end or not is_secret_field(name[-64:]):
            continue
        start = assignment.end()
        if _PLACEHOLDER.match(text, start) or not (value := _ASSIGNED_VALUE.match(text, start)):
            continue
        # After a bare space, a plain word is prose, as in "Failed password for root".
        is_prose = assignment["space"] and not name.startswith("--") and _is_plain_word(value[0])
        if not is_prose:
            parts += [text[end : value.start()], REDACTED]
            end = value.end()
    return "".join(parts) + text[end:]


def _is_plain_word(text: str) -> bool:
    word = text.strip("()[].,:;!")
    return len(word) < 4 or (word.isalpha() and (word[1:].islower() or word.isupper()) and len(word) < 16)


def _redact_segments(match: re.Match[str]) -> str:
    segments = match[2].split("/")
    return match[1] + "/".join(part if _ROUTE_SEGMENT.fullmatch(part) else REDACTED for part in segments)


def _is_random(run: str) -> bool:
    """Return whether `run` changes between cases and digits more often than words and identifiers do."""
    parts = re.split(r"[_+-]", _IDENTIFIER.sub("", run))
    lengths = [
        len(characters) for part in parts if len(part) >= 4 for characters in _CHARACTER_RUN.findall(part)
    ]
    if len(lengths) >= 6 and sum(lengths) >= 14 and sum(lengths) < 3 * len(lengths):
        return run != run.lower() or max(map(len, parts)) >= 16
    return any(
        len(part) >= 20
        and not part.isalpha()
        and part in (part.lower(), part.upper())
        and len(_CHARACTER_RUN.findall(part)) >= 4
        for part in parts
    )


def _redact_card_number(match: re.Match[str]) -> str:
    digits = [int(digit) for digit in reversed(match[0]) if digit.isdecimal()]
    luhn_sum = sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    return match[0] if luhn_sum % 10 else REDACTED


def redact_value(value: bytes | str, field: str = "") -> str:
    """Return `value` as text, without the parts that look like credentials.

    Addresses, paths, user agents and UUIDs stay. Call this before truncating: a cut can remove the
    delimiter that identifies a secret.

    Args:
        value: A value from the input. Bytes that are not UTF-8 become escapes such as `\\xff`.
        field: The name of its field. If `is_secret_field(field)`, the whole value is redacted.

    >>> redact_value(b"https://ann:pw@example.org/reset/Zx81kQ?next=/home&bare#top")
    'https://example.org/reset/<redacted>?next=&#'
    >>> redact_value("hunter2", field="password")
    '<redacted>'
    """
    if value and is_secret_field(field):
        return REDACTED
    text = value if isinstance(value, str) else value.decode(errors="backslashreplace")
    if "@" in text:
        text = _USERINFO.sub("", text)
    if "?" in text or "#" in text:
        if target := _REQUEST_TARGET.fullmatch(text):  # its query may hold spaces
            text = target[1] + _redact_query(target[2]) + (target[3] or "")
        else:
            text = _QUERY.sub(lambda query: _redact_query(query[0]), text)
    if "%" in text:
        text = _ENCODED_QUERY.sub(rf"\1{REDACTED}", text)
    if "@" in text or "%40" in text:
        text = _EMAIL.sub("<email>", text)
    if len(text) >= 12:
        text = _KNOWN_TOKEN.sub(REDACTED, text)
    if _SECRET_HINT.search(text.lower()):
        text = _redact_assignments(text)
    if "/" in text:
        text = _SECRET_SEGMENT.sub(_redact_segments, text)
    if len(text) >= 15:
        if _LONG_RUN.search(text):
            text = _LONG_RUN.sub(lambda run: REDACTED if _is_random(run[0]) else run[0], text)
            if _DIGEST_WORDS.isdisjoint(_split_name(field)):
                text = _LONG_HEX.sub(REDACTED, text)
        text = _CARD_NUMBER.sub(_redact_card_number, text)
    return text


@lru_cache(maxsize=8192)
def redact_group(name: str, field: str = "") -> str:
    """Apply `redact_value` to the name of a group. A checksum keeps two redacted names distinct.

    >>> redact_group("checkout"), redact_group("ann@example.org")
    ('checkout', '<email> (64f8a568)')
    """
    stem = _CHECKSUM_SUFFIX.sub("", name)
    if (redacted := redact_value(stem, field)) == stem:
        return name
    return f"{redacted} ({zlib.crc32(name.encode(errors='backslashreplace')):08x})"


def redact_column(column: Column, field: str = "") -> Column:
    """Apply `redact_value` once to each distinct value of `column`.

    Returns:
        A binary column of UTF-8 text with the same length and nulls.
    """
    encoded = cast_to_text(column).dictionary_encode()
    assert isinstance(encoded, pa.DictionaryArray)
    values = encoded.dictionary.to_pylist()
    return build_binary_array([redact_value(value, field).encode() for value in values]).take(encoded.indices)


def _classify_text(text: str) -> str:
    return next((name for name, pattern in _SHAPE_PATTERNS.items() if pattern.fullmatch(text)), "<text>")


def _mask_segment(text: str) -> str:
    stem, extension = _EXTENSION.findall(text)[0]
    return f"{stem if not stem or stem in _ROUTE_WORDS else _classify_text(stem)}{extension}"


def mask_value(value: str) -> str:
    """Return the shape of `value`. Any word could be a password, so only words from a fixed list are copied.

    >>> mask_value("/user/81734"), mask_value("203.0.113.9")
    ('/user/<digits>', '<ipv4>')
    """
    value = value[:_MAX_SHAPE_CHARACTERS]
    url = _URL.fullmatch(value)
    if url is None or not (url["site"] or url["path"]):
        return _classify_text(value)
    segments = (url["path"] or "").split("/")
    return "".join(
        (
            "<site>" if url["site"] else "",
            "/".join(map(_mask_segment, segments[: _MAX_SHAPE_SEGMENTS + 1])),
            "/…" if len(segments) > _MAX_SHAPE_SEGMENTS + 1 else "",
            "?<query>" if url["query"] else "",
        )
    )


def mask_values(values: Iterable[str]) -> list[str]:
    """Return each shape of `values` once, in the order of first occurrence."""
    return list(dict.fromkeys(map(mask_value, values)))
