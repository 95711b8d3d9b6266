"""How to reach a Kafka cluster. The values may be secret, so no message shows them."""

import os
import re
from pathlib import Path

from streamrare.errors import InputError

_VARIABLE_PREFIX = "STREAMRARE_KAFKA_"
_FILE_VARIABLE = f"{_VARIABLE_PREFIX}CONFIG"
_BROKER_PATTERN = r"(?:[\w.-]+|\[[\da-fA-F:.]+\])(?::\d+)?"


def parse_kafka_url(url: str) -> tuple[str, list[str]]:
    """Return the brokers and the topics of `kafka://host:port[,host:port]/topic[,topic]`.

    Raises:
        InputError: `url` has another form.
    """
    if "@" in url:
        raise InputError(
            f"Give Kafka credentials in {_VARIABLE_PREFIX}SASL_USERNAME and {_VARIABLE_PREFIX}SASL_PASSWORD."
        )
    match = re.fullmatch(rf"\w+://({_BROKER_PATTERN}(?:,{_BROKER_PATTERN})*)/([\w.-]+(?:,[\w.-]+)*)/?", url)
    if not match:
        raise InputError("A Kafka input is written kafka://host:port[,host:port]/topic[,topic].")
    return match[1], list(dict.fromkeys(match[2].split(",")))


def load_user_properties() -> dict[str, str]:
    """Return the librdkafka properties in the file that the environment names, and in the environment.

    Raises:
        InputError: The file is unreadable or malformed.
    """
    properties = _read_properties(path) if (path := os.environ.get(_FILE_VARIABLE)) else {}
    return properties | {
        name.removeprefix(_VARIABLE_PREFIX).lower().replace("_", "."): value
        for name, value in os.environ.items()
        if name.startswith(_VARIABLE_PREFIX) and name != _FILE_VARIABLE
    }


def _read_properties(path: str) -> dict[str, str]:
    try:
        text = Path(path).read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise InputError(f"Cannot read the Kafka settings in {path}: {error.strerror}.") from None
    properties = {}
    for line_number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if match := re.fullmatch(r"([\w.]+)\s*=\s*(.*)", line):
            properties[match[1]] = match[2]
        elif line and not line.startswith("#"):
            raise InputError(f"Line {line_number} of {path} is not of the form name=value.")
    return properties
