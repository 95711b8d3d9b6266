"""Symbols to 64-bit keys, straight from Arrow's buffers. Stored state depends on every bit of this.

The canonical decimal text of an integer gets that integer's key. So an integer column needs no
conversion to text, and 42 and "42" are still one symbol. No key is 0, which marks an empty slot.
"""

import numpy as np
from numpy import uint64 as u64
from numpy.typing import NDArray

from streamrare.counting.fingerprint import UInt64Array
from streamrare.jit import jit_inline, jit_kernel, load_word, multiply_high, prefetch

type ByteArray = NDArray[np.uint8]

# The fractional bits of the square roots of 3, 5, 7 and 11.
_A, _B = u64(0xBB67AE8584CAA73B), u64(0x3C6EF372FE94F82B)
_C, _D = u64(0xA54FF53A5F1D36F1), u64(0x510E527FADE682D1)
_BYTE_MASKS = np.array([256 ** min(max(length, 0), 8) - 1 for length in range(-8, 17)], u64)
"""Element `length + 8` keeps the first `length` bytes of a word."""
_ZEROS, _SIXES, _NIBBLES = u64(0x3030303030303030), u64(0x0606060606060606), u64(0xF0F0F0F0F0F0F0F0)
_POWERS = 10 ** np.arange(9, dtype=u64)
_INLINE_BYTES = 12
_PREFETCH_BYTES = 1024


@jit_inline
def _fold_product(left: u64, right: u64) -> u64:
    return u64(left * right) ^ u64(multiply_high(left, right))


@jit_inline
def _mix_bits(word: u64) -> u64:
    word = (word ^ _A) * _C
    word = (word ^ (word >> u64(32))) * _D
    word ^= word >> u64(32)
    return word | u64(word == u64(0))


@jit_inline
def _hash_integer(magnitude: u64, negative: bool) -> u64:
    key = _mix_bits(magnitude)
    return _mix_bits(key ^ _B) if negative else key


@jit_inline
def _read_word(data: ByteArray, start: int, end: int) -> u64:
    """Return up to eight bytes of data[start:end], padded with zeros."""
    if start + 8 <= len(data):
        return u64(load_word(data, start) & _BYTE_MASKS[u64(min(end - start, 8) + 8)])
    word = u64(0)
    while end > start:  # LLVM would vectorize a forward loop, which only costs registers and compile time
        end -= 1
        word = word << u64(8) | u64(data[u64(end)])
    return word


@jit_inline
def _hash_numeral(data: ByteArray, start: int, end: int) -> u64:
    """0 unless the text is a 64-bit integer with no plus sign, padding or leading zero."""
    negative = data[u64(start)] == ord("-")
    first = start + negative
    if first == end or (data[u64(first)] == ord("0") and end - start > 1):
        return u64(0)
    value = u64(0)
    while first < end:
        length = min(end - first, 8)
        digits = (_read_word(data, first, end) ^ _ZEROS) << u64(64 - 8 * length)
        if (digits | (digits + _SIXES)) & _NIBBLES:
            return u64(0)
        digits = (digits * u64(10) + (digits >> u64(8))) & u64(0x00FF00FF00FF00FF)
        digits = (digits * u64(100) + (digits >> u64(16))) & u64(0x0000FFFF0000FFFF)
        digits = (digits * u64(10_000) + (digits >> u64(32))) & u64(0xFFFFFFFF)
        overflows = multiply_high(value, _POWERS[length])
        value = value * _POWERS[length] + digits
        if overflows or value < digits:
            return u64(0)
        first += 8
    return _hash_integer(value, negative)


@jit_inline
def _hash_bytes(data: ByteArray, start: int, end: int, is_padded: bool) -> u64:
    """`is_padded` means that 16 bytes after `end` are readable."""
    state = _B + u64(end - start) * _D
    while end - start > 16:
        state = _fold_product(u64(load_word(data, start)) ^ _A, u64(load_word(data, start + 8)) ^ state)
        start += 16
    if is_padded:
        first = u64(load_word(data, start)) & _BYTE_MASKS[u64(end - start + 8)]
        second = u64(load_word(data, start + 8)) & _BYTE_MASKS[u64(end - start)]
    else:
        first, second = _read_word(data, start, end), _read_word(data, start + 8, end)
    return _mix_bits(_fold_product(first ^ _A, second ^ state))


@jit_inline
def _hash_text(data: ByteArray, start: int, end: int) -> u64:
    prefetch(data, start + _PREFETCH_BYTES)
    length = end - start
    if u64(start) <= u64(end) < u64(max(len(data) - 16, 0)):
        digits = (u64(load_word(data, start)) ^ _ZEROS) & _BYTE_MASKS[u64(min(length, 8) + 8)]
        if digits & _NIBBLES & ~u64(0x10):  # not a numeral; 0x10 admits a minus sign
            return _hash_bytes(data, start, end, True)
    elif not 0 <= start <= end <= len(data):  # a null's slot may hold anything
        return _A
    key = _hash_numeral(data, start, end) if 0 < length <= 20 else u64(0)
    return key if key else _hash_bytes(data, start, end, False)


@jit_kernel
def hash_texts(
    data: ByteArray, offsets: NDArray[np.signedinteger], first_row: int, keys: UInt64Array
) -> None:
    for row in range(len(keys)):
        keys[row] = _hash_text(data, offsets[u64(first_row + row)], offsets[u64(first_row + row + 1)])


@jit_kernel
def hash_views(views: ByteArray, data: ByteArray, buffer: int, keys: UInt64Array) -> None:
    """Hash the rows stored in data buffer number `buffer`, or for -1 those inlined in their views."""
    for row in range(len(keys)):
        length = int(np.int32(load_word(views, 16 * row)))
        location = load_word(views, 16 * row + 8)
        is_inline = length <= _INLINE_BYTES
        if (-1 if is_inline else np.int32(location)) == buffer:
            start = 16 * row + 4 if is_inline else int(np.int32(location >> u64(32)))
            keys[row] = _hash_text(data, start, start + length)


@jit_kernel
def hash_integers(values: NDArray[np.int64], signed: bool, keys: UInt64Array) -> None:
    for row in range(len(keys)):
        negative = signed & (values[row] < 0)
        keys[row] = _hash_integer(u64(-values[row] if negative else values[row]), negative)


@jit_kernel
def combine_keys(keys: UInt64Array, column_keys: UInt64Array) -> None:
    for row in range(len(keys)):
        keys[row] = _mix_bits(_mix_bits(keys[row]) + column_keys[row])


@jit_kernel
def count_codes(codes: NDArray[np.int64], counts: UInt64Array) -> None:
    for row in range(len(codes)):
        counts[min(u64(codes[row]), u64(len(counts) - 1))] += u64(1)
