"""Both record types as one Arrow table."""

from collections.abc import Sequence

import msgspec.inspect
import pyarrow as pa
import pyarrow.json

from streamrare.records import AlertRecord, EstimateRecord, Record
from streamrare.sinks.encodings import encode_json_lines


def _get_arrow_type(field_type: msgspec.inspect.Type) -> pa.DataType:
    match field_type:
        case msgspec.inspect.UnionType():
            return _get_arrow_type(field_type.types[0])
        case msgspec.inspect.ListType():
            return pa.list_(_get_arrow_type(field_type.item_type))
        case msgspec.inspect.StructType():
            return pa.struct({field.name: _get_arrow_type(field.type) for field in field_type.fields})
        case msgspec.inspect.BoolType():
            return pa.bool_()
        case msgspec.inspect.DateTimeType():
            return pa.timestamp("us", "UTC")
        case msgspec.inspect.IntType():
            return pa.int64()
        case msgspec.inspect.FloatType():
            return pa.float64()
    return pa.string()


SCHEMA = pa.schema(
    {"type": pa.string()}
    | {
        field.name: _get_arrow_type(msgspec.inspect.type_info(field.type))
        for field in (*msgspec.structs.fields(EstimateRecord), *msgspec.structs.fields(AlertRecord))
    }
)


def convert_to_table(records: Sequence[Record]) -> pa.Table:
    """Return `records` as a table with `SCHEMA`. Going through JSON avoids a Python loop over fields."""
    if not records:
        return SCHEMA.empty_table()
    lines = encode_json_lines(records)
    return pyarrow.json.read_json(
        pa.BufferReader(lines),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(lines)),
        pyarrow.json.ParseOptions(explicit_schema=SCHEMA),
    )
