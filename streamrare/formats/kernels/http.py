"""The parts of an HTTP log line that have an inner structure: the client address and the request line."""

from streamrare.formats.kernels.spans import (
    BLOCK,
    CLOSE,
    COLON,
    DASH,
    DOT,
    OPEN,
    PLAIN,
    QUOTE,
    SPACE,
    Bytes,
    Spans,
    find_either,
    get_bounds,
    is_digit,
    load_byte,
    match_block,
    match_digits,
    peek_byte,
    skip_digits,
    starts_with,
    store_nonempty_span,
    to_byte_array,
)
from streamrare.jit import count_bits, jit_inline, jit_kernel

REQUEST_FIELDS = ("method", "path", "url", "protocol")
QUESTION_MARK, SLASH = to_byte_array(b"?/")
IS_WORD_DELIMITER = to_byte_array(bytes(code in b' \t,"' for code in range(256)))
IS_METHOD_BYTE = to_byte_array(bytes(65 <= code <= 90 or code in b"-_" for code in range(256)))
HTTP = to_byte_array(b" HTTP/")


@jit_inline
def is_plain_ipv4(data: Bytes, start: int, end: int) -> bool:
    """A fast test for digits and three dots. It returns False within BLOCK bytes of the end of `data`."""
    if end - start >= BLOCK or start + BLOCK > len(data):
        return False
    mask, dots = (1 << end - start) - 1, match_block(data, start, DOT)
    return (dots | match_digits(data, start)) & mask == mask and count_bits(dots, mask) == 3


@jit_kernel
def find_client(data: Bytes, index: int, end: int, allow_name: bool) -> tuple[int, int]:
    """Return the bounds of the client in `data[index:end]`, without quotes, brackets or port; or (0, -1).

    The client is the first word if that is an IP address, as in a forwarded-for list. It is the second if the
    first is a virtual host, `-` or `unknown`. With `allow_name`, a single word of any form is a client too.
    """
    fallback = index * 0, index * 0 - 1
    for word in range(2):
        start = index + (peek_byte(data, index, end) == QUOTE)
        index, colon_count, dot_count, other_count, port = start, 0, 0, 0, end
        while index < end and not load_byte(IS_WORD_DELIMITER, load_byte(data, index)):
            code = load_byte(data, index)
            colon_count += code == COLON
            dot_count += code == DOT
            other_count += colon_count == 0 and not is_digit(code)
            port = index if code == COLON else port
            index += 1
        stop = port if colon_count == 1 and skip_digits(data, port + 1, index) == index else index
        if peek_byte(data, start, index) == OPEN:
            start, stop = start + 1, find_either(data, start, index, CLOSE, CLOSE)
        has_port = stop < index
        while load_byte(IS_WORD_DELIMITER, peek_byte(data, index, end)):
            has_port &= load_byte(data, index) == SPACE
            index += 1
        # IPv6 starts with at most four digits and a colon; a timestamp does not.
        is_ipv6 = colon_count > 1 and find_either(data, start, stop, COLON, COLON) <= start + 4
        if is_ipv6 or (dot_count == 3 and other_count == 3):
            fallback = start, stop
            if word or not has_port:  # Apache writes a virtual host with no name as address:port
                break
        elif word == 0 and index == end and allow_name:
            return start, stop
        elif colon_count > 1:
            break
    return fallback


@jit_kernel
def split_requests(data: Bytes, requests: Spans, has_method: bool, strip_origin: bool, values: Spans) -> None:
    """Store the REQUEST_FIELDS of each `METHOD url [HTTP/n]`, or without `has_method` of each URL.

    Any other request, such as a TLS handshake, has none. `strip_origin` drops `scheme://host` from the path.
    """
    for row in range(len(requests)):
        start, end = get_bounds(requests, row)
        method, path, url, protocol = row * 0, row * 0 + 1, row * 0 + 2, row * 0 + 3
        style, index = requests[row, 2] + 0, start
        if has_method:
            while load_byte(IS_METHOD_BYTE, peek_byte(data, index, end)):
                index += 1
            if index == start or peek_byte(data, index, end) != SPACE:
                continue
            store_nonempty_span(data, values, method, row, start, index, PLAIN)
            index += 1
            for space in range(max(index, end - len(" HTTP/1.1")), end - len("HTTP/2")):
                if starts_with(data, space, end, HTTP):
                    store_nonempty_span(data, values, protocol, row, space + 1, end, PLAIN)
                    end = space
                    break
            # Envoy and AWS write a dash for an unknown protocol.
            if end - index > 2 and load_byte(data, end - 1) == DASH and load_byte(data, end - 2) == SPACE:
                end -= 2
        store_nonempty_span(data, values, url, row, index, end, style)
        end = find_either(data, index, end, QUESTION_MARK, QUESTION_MARK)
        if strip_origin and peek_byte(data, index, end) != SLASH:
            index = find_either(data, find_either(data, index, end, SLASH, SLASH) + 2, end, SLASH, SLASH)
        store_nonempty_span(data, values, path, row, index, end, style)
