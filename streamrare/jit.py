"""The one way to compile a kernel, and the machine instructions that numba does not expose."""

import contextlib
import fcntl
import hashlib
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import intrinsic

_PACKAGE_DIRECTORY = Path(__file__).parent
_PACKAGE_IMPORT = re.compile(rb"^from streamrare([\w.]*) import (\([^)]*|.*)", re.MULTILINE)


@cache
def _list_imported_files(path: Path) -> list[Path]:
    """Return the files of this package that the module at `path` imports."""
    modules = [
        _PACKAGE_DIRECTORY.joinpath(*package.decode().split("."), name)
        for package, names in _PACKAGE_IMPORT.findall(path.read_bytes())
        for name in ("", *re.findall(r"\w+", names.decode()))
    ]
    return [file for module in modules if (file := module.with_suffix(".py")).is_file()]


@cache
def hash_kernel_sources(path: str) -> bytes:
    """Hash the module at `path` and all that it imports: its kernels inline their functions and constants."""
    files = [Path(path)]
    for file in files:
        files += [imported for imported in _list_imported_files(file) if imported not in files]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()


class _KernelCache(FunctionCache):  # type: ignore[misc]
    """numba's cache, which has no public way to change these behaviours."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # By default an entry is validated by the kernel's own file only.
        self._cache_file._source_stamp = hash_kernel_sources(function.__code__.co_filename)

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """Load without importing the compiler's registries, which is a third of the start-up time."""
        rtsys.initialize(target_context)
        return self._load_overload(signature, target_context)

    def save_overload(self, signature: Any, data: Any) -> None:
        """Save under a lock: two processes could otherwise give one file name to different signatures."""
        with contextlib.suppress(OSError), Path(self.cache_path, "kernels.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            super().save_overload(signature, data)


def jit_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile on first use, release the GIL, and cache the result if a directory is writable."""
    dispatcher = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    with contextlib.suppress(RuntimeError):  # no writable cache directory
        dispatcher._cache = _KernelCache(function)
    return cast(F, dispatcher)


def jit_inline[F: Callable[..., Any]](function: F) -> F:
    """A part of a kernel: inlined where it is used, never called from Python, and unable to allocate."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return cast(F, numba.njit(error_model="numpy", **options)(function))


def _define_intrinsic(result: Any, emit: Callable[..., Any]) -> Callable[..., Any]:
    """An intrinsic of two arguments; `emit` gets the builder and their values, an array as its address."""

    def type_call(_: Any, first: Any, second: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            values = [
                context.make_array(kind)(context, builder, value).data
                if isinstance(kind, types.Array)
                else context.cast(builder, value, kind, types.uint64)
                for kind, value in zip(signature.args, arguments, strict=True)
            ]
            return emit(builder, *values)

        return result(first, second), generate_code

    return cast(Callable[..., Any], intrinsic(type_call))


_WORD = ir.IntType(64)


def _load_word(builder: Any, data: Any, index: Any) -> Any:
    return builder.load(builder.bitcast(builder.gep(data, [index]), _WORD.as_pointer()), align=1)


def _emit_prefetch(builder: Any, data: Any, index: Any) -> Any:
    flag = ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, flag, flag, flag])
    address = builder.bitcast(builder.gep(data, [index]), cgutils.voidptr_t)
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [address, flag(1), flag(3), flag(1)])
    return index


def _multiply_high(builder: Any, left: Any, right: Any) -> Any:
    wide = ir.IntType(128)
    product = builder.mul(builder.zext(left, wide), builder.zext(right, wide))
    return builder.trunc(builder.lshr(product, wide(64)), _WORD)


load_word = _define_intrinsic(types.uint64, _load_word)
"""`load_word(data, i)`: the eight bytes from `data[i]`, little-endian. The caller checks the bounds."""

prefetch = _define_intrinsic(types.uint64, _emit_prefetch)
"""`prefetch(array, i)`: start fetching the flat element `i` into the cache."""

multiply_high = _define_intrinsic(types.uint64, _multiply_high)
"""`multiply_high(a, b)`: the upper 64 bits of the 128-bit product."""

count_bits = _define_intrinsic(
    types.int64, lambda builder, word, mask: builder.ctpop(builder.and_(word, mask))
)
"""`count_bits(word, mask)`: how many bits are set in both."""
