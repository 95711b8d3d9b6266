"""Examples of new symbols. Redaction is slow, so it is deferred until an example is stored or shown."""

from collections.abc import Callable, Iterable

from streamrare.arrow_text import Column, create_text_reader
from streamrare.counting.fingerprint import Int64Array
lazy from streamrare.redaction import is_secret_field, redact_value

type RawExample = bytes | str
"""The bytes of a symbol, or its text once redacted."""
type ExampleReader = Callable[[Int64Array], list[RawExample]]

EXAMPLE_COUNT = 5
_MAX_EXAMPLE_LENGTH = 200
MAX_RAW_BYTES = 2048


def create_example_reader(symbols: Column, fields: Iterable[str]) -> ExampleReader:
    """Return a function from row indices to examples of `symbols`, which are the values of `fields`.

    It redacts at once the values of a secret field, and long ones, since truncation can hide a secret.
    """
    read_texts, secret_field = create_text_reader(symbols), next(filter(is_secret_field, fields), "")
    return lambda rows: [
        redact_example(text, secret_field) if secret_field or len(text) > MAX_RAW_BYTES else text
        for text in read_texts(rows)
    ]


def redact_example(example: RawExample, field: str = "") -> str:
    """Return `example`, a value of `field`, redacted and then truncated. Text passes through."""
    return example if isinstance(example, str) else redact_value(example, field)[:_MAX_EXAMPLE_LENGTH]


def redact_examples(examples: Iterable[RawExample]) -> list[str]:
    return list(map(redact_example, examples))
