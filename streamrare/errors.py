"""Failures that the command line reports in one sentence, with no traceback."""

import importlib.util


class InputError(ValueError):
    """A wrong call or unusable input. The command exits 2."""


class RunError(RuntimeError):
    """The machine or a service failed a correct call. The command exits 1."""


def require_extra(extra: str, module: str) -> None:
    """Name the install command when an optional library is absent."""
    if importlib.util.find_spec(module) is None:
        raise InputError(
            f"This needs the {extra} extra: in the streamrare clone, run pip install '.[{extra}]'"
        )
