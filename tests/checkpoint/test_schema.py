"""The stored schema changes only together with FORMAT_VERSION."""

import importlib
import json
from pathlib import Path

import msgspec.inspect

from streamrare.checkpoint.schema import FORMAT_VERSION
from streamrare.stored import StoredStruct

PACKAGE_DIRECTORY = Path(importlib.import_module("streamrare").__file__).parent
SCHEMA_PATH = Path(__file__).parent / f"format-{FORMAT_VERSION}" / "schema.json"


def list_subclasses(base):
    return [item for child in base.__subclasses__() for item in (child, *list_subclasses(child))]


def describe_schema():
    """Return the type of every field of every StoredStruct, by the keys under which they are stored."""
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        if "StoredStruct" in path.read_text():
            importlib.import_module(
                ".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts)
            )
    structs = {}

    def describe_type(node):
        if isinstance(node, msgspec.inspect.StructType):
            name = node.cls.__name__
            if structs.setdefault(name, (node.cls, {}))[0] is not node.cls:
                name += f" in {node.cls.__module__}"
            fields = structs.setdefault(name, (node.cls, {}))[1]
            for field in node.fields if not fields else ():
                fields[field.encode_name] = None  # stops the recursion of a nested type
                fields[field.encode_name] = describe_type(field.type)
            return name
        children = [
            item
            for value in msgspec.structs.astuple(node)
            for item in (value if isinstance(value, tuple) else [value])
            if isinstance(item, msgspec.inspect.Type)
        ]
        name = type(node).__name__.removesuffix("Type")
        return f"{name}[{', '.join(map(describe_type, children))}]" if children else name

    for struct in sorted(list_subclasses(StoredStruct), key=lambda struct: struct.__module__):
        describe_type(msgspec.inspect.type_info(struct))
    return {name: structs[name][1] for name in sorted(structs)}


def test_the_schema_is_that_of_its_format_version():
    assert describe_schema() == json.loads(SCHEMA_PATH.read_text())
