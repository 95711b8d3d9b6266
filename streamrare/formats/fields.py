"""Resolving the field names that the user gives against the schema of one input."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo

from streamrare.arrow_text import Column, get_true_mask
from streamrare.errors import InputError
from streamrare.escaping import escape_for_message
from streamrare.formats.batch import KEYS_FIELD, TEMPLATE_FIELD
from streamrare.formats.header import normalize_name
from streamrare.formats.keyed import KEYS
from streamrare.formats.patterns import Pattern
from streamrare.formats.plan import DecodePlan
from streamrare.formats.projection import Projector

LINE, EXCEPTION = "\0line", "\0exception"
"""Columns that no record names. The NUL keeps them apart from a record's own fields."""
MESSAGE_NAMES = ("message", "msg", "@m", "@message", "body", "log", "event", "textpayload")
_KUBERNETES_PATHS = (
    re.compile(r"/pods/(?P<namespace>[^/_]+)_(?P<pod>[^/_]+)_[0-9a-f-]+/(?P<container>[^/]+)/[^/]+$"),
    re.compile(r"/(?P<pod>[^/_]+)_(?P<namespace>[^/_]+)_(?P<container>[^/_]+)-[0-9a-f]{64}\.log[^/]*$"),
)


@dataclass(frozen=True, slots=True)
class InputSchema:
    """The columns that one input offers."""

    name: str
    """The input's name in messages."""
    format: str
    fields: Sequence[str]
    read_sample: Callable[[str], Column]
    """Returns a column of the first rows."""
    is_open: bool = False
    """Whether later rows may have fields that are not in `fields`."""
    default_field: str | None = None
    envelopes: Sequence[str] = ()
    envelope_fields: Sequence[str] = ()
    derived_columns: Sequence[str] = ()
    """Those of LINE, KEYS and EXCEPTION that the input has."""
    has_stack_traces: bool = False
    """Whether it can supply EXCEPTION for a template."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    message_fields: Sequence[str] = ()
    """The message of each layer that defines one, the outermost first. Otherwise it is found by its name."""
    hidden_fields: Sequence[str] = ()
    """Those that a selection of all fields omits, such as a message whose payload has fields itself."""
    refused_fields: Sequence[str] = ()
    """Those whose values in the first rows are not of the kind that their name implies."""
    time_fields: Sequence[str] = ()
    """The fields that the format defines as times, the outermost layer's first."""
    timezone: tzinfo | None = None
    """The zone that the format prescribes for its times."""
    path: str | None = None
    remedy: str = ""
    """Ends the message about a field that the input lacks."""


@dataclass(frozen=True, slots=True)
class Field:
    """A column of the input, or a value derived from one."""

    column: str
    pattern: Pattern | None = None
    group: str = ""
    is_template: bool = False
    ignores_offset: bool = False
    """As a time, it is the local time that it shows."""
    constant: bytes | None = None
    """The value in every row. The input then has no such column."""

    @property
    def name(self) -> str:
        return TEMPLATE_FIELD if self.is_template else self.group or self.column.removeprefix("\0")


def format_names(names: Iterable[str], limit: int = 40) -> str:
    """Return the first `limit` distinct `names` as a list for a message."""
    distinct = [name for name in dict.fromkeys(names) if name]
    suffix = f" and {len(distinct) - limit} more" if len(distinct) > limit else ""
    return ", ".join(map(escape_for_message, distinct[:limit])) + suffix


def find_message_field(names: Sequence[str]) -> str | None:
    """Return the one of `names` that conventionally holds a record's message."""
    return next((name for usual in MESSAGE_NAMES for name in names if normalize_name(name) == usual), None)


def parse_origin(path: str) -> dict[str, str]:
    """Return `file`, and `namespace`, `pod` and `container` if `path` is that of a Kubernetes log."""
    matches = (pattern.search(f"/{path}") for pattern in _KUBERNETES_PATHS)
    return next((match.groupdict() for match in matches if match), {}) | {"file": path}


class FieldResolver:
    """Maps names to the `Field`s of one input."""

    def __init__(self, plan: DecodePlan, schema: InputSchema) -> None:
        self.plan, self.schema = plan, schema
        origin = parse_origin(schema.path) if schema.path else {}
        self.origin_fields = {
            name: Field(name, constant=value.encode(errors="surrogateescape"))
            for name, value in origin.items()
            if name not in schema.fields
        }
        self._message_fields = list(
            schema.message_fields or filter(None, [find_message_field(schema.fields)])
        )

    def list_names(self, patterns: Sequence[Pattern]) -> list[str]:
        """Return the names of the known fields."""
        groups = [group for pattern in patterns for group in pattern.groups]
        derived_names = [Field(column).name for column in self.schema.derived_columns]
        return [*groups, *self.schema.fields, *derived_names, *self.origin_fields]

    def resolve_name(self, name: str, patterns: Sequence[Pattern]) -> Field:
        """Return the field `name`: a group of `patterns`, a field of the input, or a derived field.

        Raises:
            InputError: If the schema is closed and has no such field, or has several.
        """
        schema = self.schema
        for normalize in (str, normalize_name):
            for pattern in patterns:
                for group in pattern.groups:
                    if normalize(group) == normalize(name):
                        return Field(self._select_subject(pattern), pattern, group)
            columns = [column for column in schema.fields if normalize(column) == normalize(name)]
            if len(columns) > 1 and not schema.is_open:
                raise InputError(
                    f"{schema.name} has {len(columns)} columns named {escape_for_message(name)}: rename one"
                )
            if columns and columns[0] in schema.refused_fields:
                raise InputError(
                    f"{schema.name} has another column where {schema.format} logs have {columns[0]}: "
                    "describe its layout with --log-format"
                )
            if columns:
                return Field(columns[0])
        derived_fields = {Field(column).name: Field(column) for column in schema.derived_columns}
        derived_fields |= {alias: Field(column) for alias, column in schema.aliases.items()}
        if derived_field := (derived_fields | self.origin_fields).get(normalize_name(name)):
            return derived_field
        if normalize_name(name) == TEMPLATE_FIELD:
            return Field((self._message_fields or self._list_text_columns())[-1], is_template=True)
        if schema.is_open:
            return Field(name)
        raise InputError(
            f"{schema.name}, read as {schema.format}, has no field {escape_for_message(name)}: "
            f"its fields are {format_names(self.list_names(patterns))}{schema.remedy}"
        )

    def resolve_default(self, projector: Projector) -> Field | None:
        """Return the symbol of a selection that names none, or None if that means all fields."""
        schema = self.schema
        if projector.patterns:
            used_names = set(map(normalize_name, (*projector.group_names, *projector.list_filter_names())))
            names = projector.patterns[0].groups
            if len(names) > 1:
                free_groups = projector.list_free_groups()
                names = [
                    name for name in names if name in free_groups and normalize_name(name) not in used_names
                ]
        elif schema.default_field:
            return Field(schema.default_field)
        else:
            names = [
                name
                for name in schema.fields
                if name not in (self.plan.options.count_field, *schema.envelope_fields)
            ]
        return self.resolve_name(names[0], projector.patterns) if len(names) == 1 else None

    def list_derived_fields(self) -> list[Field]:
        """Return what a selection of all fields has beside the input's own."""
        fields = [origin for name, origin in self.origin_fields.items() if name != "file"]
        if self.schema.default_field == LINE:
            fields += [Field(LINE), Field(LINE, is_template=True)]
        elif TEMPLATE_FIELD not in self.schema.fields:
            messages = [name for name in self._message_fields[-1:] if name not in self.schema.hidden_fields]
            fields += [Field(name, is_template=True) for name in messages]
        names = {KEYS: KEYS_FIELD, EXCEPTION: "exception"}
        columns = (column for column in self.schema.derived_columns if column in names)
        return fields + [Field(column) for column in columns if names[column] not in self.schema.fields]

    def read_sample(self, sampled_field: Field) -> Column:
        """Return the values of `sampled_field` in the first rows."""
        column = self.schema.read_sample(sampled_field.column)
        pattern = sampled_field.pattern
        return pattern.extract_groups(column)[1][sampled_field.group] if pattern else column

    def _list_text_columns(self) -> list[str]:
        """Return the message, if there is one, then the line."""
        schema = self.schema
        columns = self._message_fields
        if LINE in schema.derived_columns:
            return [*columns, LINE]
        if not columns and len(schema.fields) != 1:
            raise InputError(
                "A pattern or a template needs a column named message: "
                f"{schema.name} has {format_names(schema.fields)}"
            )
        return columns or list(schema.fields)

    def _select_subject(self, pattern: Pattern) -> str:
        """Return the message, or the line if the first rows show that `pattern` was written for that."""
        columns = self._list_text_columns()
        if len(columns) == 1 or self.plan.format == "syslog":
            return columns[0]
        matching = (c for c in columns if get_true_mask(pattern.search(self.schema.read_sample(c))).any())
        return next(
            matching, columns[0] if "syslog" in (self.schema.format, *self.schema.envelopes) else columns[-1]
        )
