"""The base class of everything that a checkpoint holds."""

import msgspec


class StoredStruct(msgspec.Struct, forbid_unknown_fields=True):
    """A part of the stored schema. Decoding rejects an unknown key, so a renamed field cannot lose its value.

    tests/checkpoint/test_schema.py pins the fields of every subclass to the current state format.
    """
