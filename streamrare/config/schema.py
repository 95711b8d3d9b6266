"""Every option, declared once.

The annotations yield the command-line options, the TOML keys, the arguments of `Monitor` and the signature of
a state. Importing this module loads no numerical library, so that `--help` is fast.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, Literal, TypedDict, get_type_hints

from streamrare.config import parsing
from streamrare.config.parsing import (
    add_validation,
    build_choice_parser,
    build_range_parser,
    parse_flag,
    parse_float,
    parse_integer,
    parse_scalar,
    parse_text,
    parse_texts,
)
lazy from streamrare.alerts.settings import AlertSettings
lazy from streamrare.estimates.estimate import METHODS, Method, SupportMethod
lazy from streamrare.formats.batch import InputOptions, Selection
lazy from streamrare.formats.decoder import Decoder

# A type alias is evaluated on first use, which keeps the two imports lazy.
type _Method = Method
type _SupportMethod = SupportMethod
type _Texts = str | Sequence[str]

MAX_GROUP_COUNT = 30_000


@dataclass(frozen=True)
class Option:
    parse: parsing.Parser[Any]
    metavar: str | None
    """None for a flag."""
    help: str
    default: str | None = None
    """The default as `--help` shows it."""
    _: KW_ONLY
    is_per_monitor: bool = False
    """A `[[monitor]]` table may set it."""
    is_in_signature: bool = False
    """Stored counts mean something else if it changes."""


def _validate_input(**options: Any) -> None:
    if str(options.get("format")).lower() != "fingerprint":
        Decoder(InputOptions(timed=True, **options), [])


class InputArguments(TypedDict, total=False):
    format: Annotated[
        str,
        Option(
            add_validation(parse_text, lambda name: _validate_input(format=name)),
            "NAME",
            "Such as access, syslog, jsonl, logfmt, csv, lines, parquet or fingerprint.",
            "detected",
        ),
    ]
    log_format: Annotated[
        str,
        Option(
            add_validation(parse_text, lambda text: _validate_input(log_format=text)),
            "STRING",
            "An nginx log_format or Apache LogFormat string.",
        ),
    ]
    encoding: Annotated[str, Option(parse_text, "NAME", "The text encoding, such as cp1252.", "UTF-8")]


class SelectionArguments(TypedDict, total=False):
    field: Annotated[
        _Texts,
        Option(
            parse_texts,
            "NAME",
            "The symbol; repeat for a composite one. '*' monitors every field. a.b is a nested field.",
            "by format",
            is_per_monitor=True,
            is_in_signature=True,
        ),
    ]
    pattern: Annotated[
        str,
        Option(
            add_validation(parse_text, lambda pattern: _validate_input(pattern=pattern)),
            "REGEX",
            "Its named groups become fields.",
            is_per_monitor=True,
            is_in_signature=True,
        ),
    ]
    where: Annotated[
        _Texts,
        Option(
            add_validation(parse_texts, lambda where: Decoder(InputOptions(), [Selection(where=where)])),
            "EXPR",
            "Count only the lines that match, as in 'status >= 500'.",
            is_per_monitor=True,
            is_in_signature=True,
        ),
    ]
    time_field: Annotated[str, Option(parse_text, "NAME", "The event time.", "detected")]
    timezone: Annotated[
        str,
        Option(
            add_validation(parse_text, lambda zone: _validate_input(timezone=zone)),
            "ZONE",
            "The zone of times that state none.",
            "local",
        ),
    ]
    date_order: Annotated[
        Literal["day-first", "month-first"],
        Option(
            build_choice_parser("day-first", "month-first"),
            "ORDER",
            "day-first or month-first, for 01/02/2024.",
        ),
    ]


class CountingArguments(TypedDict, total=False):
    name: Annotated[
        str, Option(parse_scalar, "NAME", "The records' monitor.", "the field", is_per_monitor=True)
    ]
    group_by: Annotated[
        _Texts,
        Option(
            parse_texts,
            "NAME",
            "One series for each value of this field.",
            is_per_monitor=True,
            is_in_signature=True,
        ),
    ]
    count_field: Annotated[
        str, Option(parse_text, "NAME", "The number of events that a row stands for.", is_in_signature=True)
    ]


class LimitArguments(TypedDict, total=False):
    max_memory: Annotated[
        str | int,
        Option(
            build_range_parser(parsing.parse_size, 1 << 20, 1 << 50, "at least 1MiB"),
            "SIZE",
            "The cap on counting state.",
            "1GiB",
        ),
    ]
    max_groups: Annotated[
        int,
        Option(
            build_range_parser(parse_integer, 1, MAX_GROUP_COUNT, f"1 to {MAX_GROUP_COUNT:,}"),
            "N",
            "Further groups are counted together.",
            "2000",
            is_per_monitor=True,
        ),
    ]


class StepArguments(TypedDict, total=False):
    every: Annotated[
        str,
        Option(
            parsing.parse_span,
            "SPAN",
            "The step: one record per series. Also 5000events.",
            "1m",
            is_per_monitor=True,
            is_in_signature=True,
        ),
    ]
    window: Annotated[
        str,
        Option(
            parsing.parse_window,
            "SPAN",
            "What a record covers; all is cumulative.",
            "1h",
            is_per_monitor=True,
        ),
    ]
    remember: Annotated[
        str, Option(parsing.parse_span, "SPAN", "How long a symbol stays known.", "7d", is_per_monitor=True)
    ]
    disorder: Annotated[
        str,
        Option(
            parsing.parse_duration,
            "SPAN",
            "How long a step waits for lines that are out of order.",
            "5s, at most half a step",
        ),
    ]


class FitArguments(TypedDict, total=False):
    method: Annotated[
        _Method,
        Option(
            lambda value: build_choice_parser(*METHODS)(value),
            "NAME",
            "auto, npmle or min-distance.",
            "auto",
            is_per_monitor=True,
        ),
    ]
    max_atoms: Annotated[
        int, Option(parse_integer, "N", "For min-distance: the most atoms.", is_per_monitor=True)
    ]
    precision: Annotated[
        float,
        Option(
            parse_float, "EPSILON", "For min-distance: how close to the least distance.", is_per_monitor=True
        ),
    ]
    taper_lower: Annotated[
        float,
        Option(parse_float, "RATE", "A known bound: events × the least probability.", is_per_monitor=True),
    ]
    taper_upper: Annotated[
        float,
        Option(parse_float, "RATE", "A known bound: events × the greatest probability.", is_per_monitor=True),
    ]
    taper_rate: Annotated[
        float, Option(parse_float, "S", "A known rate of convergence, n^-s.", is_per_monitor=True)
    ]
    support: Annotated[
        _SupportMethod,
        Option(
            build_choice_parser("fitted", "lemma"),
            "fitted|lemma",
            "How the support interval is computed.",
            "fitted",
            is_per_monitor=True,
        ),
    ]


class AlertArguments(TypedDict, total=False):
    rule: Annotated[
        _Texts,
        Option(
            add_validation(parse_texts, lambda rules: AlertSettings(rules=rules)),
            "NAME",
            "Run only these rules, or none.",
            "all",
            is_per_monitor=True,
        ),
    ]
    sensitivity: Annotated[
        float,
        Option(
            add_validation(parse_float, lambda value: AlertSettings(sensitivity=value)),
            "X",
            "At 2, rules fire on half the evidence.",
            "1",
            is_per_monitor=True,
        ),
    ]
    threshold: Annotated[
        _Texts,
        Option(
            add_validation(parse_texts, lambda texts: AlertSettings(thresholds=texts)),
            "EXPR",
            "Alert on a record field, as in 'alphabet > 5000'.",
            is_per_monitor=True,
        ),
    ]
    examples: Annotated[
        bool,
        Option(
            parse_flag,
            None,
            "Put example values and explanations in alerts.",
            "examples",
            is_per_monitor=True,
        ),
    ]


class MonitorArguments(
    SelectionArguments, CountingArguments, StepArguments, AlertArguments, FitArguments, LimitArguments
):
    """The keyword arguments of `Monitor`."""


class RangeArguments(TypedDict, total=False):
    since: Annotated[str, Option(parse_scalar, "TIME", "Skip the lines before this event time.")]
    until: Annotated[str, Option(parse_scalar, "TIME", "Skip the lines from this event time on.")]


class OutputArguments(TypedDict, total=False):
    output: Annotated[
        _Texts, Option(parse_texts, "PATH", ".jsonl, .csv, .parquet, .prom or -; repeatable.", "-")
    ]
    overwrite: Annotated[bool, Option(parse_flag, None, "Replace an existing series.")]


class WatchArguments(TypedDict, total=False):
    start: Annotated[
        Literal["beginning", "end"],
        Option(
            build_choice_parser("beginning", "end"),
            "beginning|end",
            "Where to start with no stored position.",
            "beginning",
        ),
    ]
    state: Annotated[
        str, Option(parsing.parse_path, "DIR", "The checkpoint's directory.", "beside the first output file")
    ]
    metrics: Annotated[
        str, Option(parse_scalar, "ADDRESS", "Serve /metrics on PORT (loopback) or HOST:PORT.")
    ]
    notify: Annotated[
        _Texts, Option(parse_texts, "NAME", "alertmanager, slack or webhook; URLs come from the environment.")
    ]
    notify_values: Annotated[bool, Option(parse_flag, None, "Send values in notifications, unmasked.")]


def list_options(*groups: type) -> dict[str, Option]:
    """Return the options that these TypedDicts declare, by name."""
    return {
        name: annotation.__metadata__[0]
        for group in groups
        for name, annotation in get_type_hints(group, include_extras=True).items()
    }


OPTIONS = {"input": Option(parse_texts, "INPUT", "")} | list_options(
    InputArguments, MonitorArguments, RangeArguments, OutputArguments, WatchArguments
)
