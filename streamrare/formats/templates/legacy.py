"""The templates in a state of format 1. Its counts hold their symbols, so their messages keep them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

lazy import pyarrow.compute as pc

from streamrare.arrow_text import Column, build_binary_array, cast_to_text, coalesce_columns
from streamrare.formats.templates.miner import compute_templates
from streamrare.stored import StoredStruct

_WILDCARD = "<*>"
_NUMBER_PATTERN = r"[\w.:+-]*\d[\w.:+-]*"
_MAX_WORDS, _MAX_BYTES = 100, 2000


class LegacyTemplate(StoredStruct):
    words: list[str]
    """Those of a message with its numbers masked. A wildcard matches any word."""
    symbol: bytes


def migrate_templates(stored: dict[str, Any] | None) -> list[dict[str, Any]]:
    """Convert the decoder's `templates` of format 1 to a list of `LegacyTemplate` fields."""
    return [{"words": words, "symbol": symbol} for _, words, symbol in (stored or {}).get("clusters", [])]


class LegacyMatcher:
    """Gives a message the symbol of the stored template that it matches, and else its own template."""

    def __init__(self, templates: Sequence[LegacyTemplate]) -> None:
        symbols = [template.symbol for template in templates]
        current = compute_templates(build_binary_array([*symbols])).to_pylist() if symbols else []
        self._symbols_by_template = dict(zip(current, symbols, strict=True))
        # By word count and first word, then by the positions of the constants, then by those constants.
        self._patterns: dict[tuple[int, str], dict[tuple[int, ...], dict[Any, bytes]]] = defaultdict(dict)
        for template in sorted(templates, key=lambda template: template.words.count(_WILDCARD)):
            words = template.words
            if positions := tuple(index for index, word in enumerate(words) if word != _WILDCARD):
                by_constants = self._patterns[len(words), words[0]].setdefault(positions, {})
                by_constants.setdefault(itemgetter(*positions)(words), template.symbol)

    def compute_symbols(self, messages: Column, exception_types: Column | None = None) -> Column:
        """Return the symbol of each message. The arguments are those of `compute_templates`."""
        templates = compute_templates(messages, exception_types)
        if not self._symbols_by_template or templates.null_count == len(templates):
            return templates
        beginnings = pc.binary_slice(cast_to_text(messages), 0, _MAX_BYTES)
        masked = pc.replace_substring_regex(beginnings, _NUMBER_PATTERN, _WILDCARD)
        symbols: Column = coalesce_columns(
            _map_values(templates, self._symbols_by_template.get),
            _map_values(masked, self._match_words),
            templates,
        )
        return symbols

    def _match_words(self, masked: bytes) -> bytes | None:
        words = masked.decode(errors="backslashreplace").split()[:_MAX_WORDS]
        for first_word in (*words[:1], _WILDCARD):
            for positions, by_constants in self._patterns.get((len(words), first_word), {}).items():
                if symbol := by_constants.get(itemgetter(*positions)(words)):
                    return symbol
        return None


def _map_values(column: Any, convert: Callable[[Any], bytes | None]) -> Column:
    encoded = column.dictionary_encode()
    return build_binary_array([*map(convert, encoded.dictionary.to_pylist()), None]).take(encoded.indices)
