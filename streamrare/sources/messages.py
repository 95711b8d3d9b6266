"""Messages as lines."""

from streamrare.sources.encoding import select_codec


def join_messages(messages: list[bytes], encoding: str | None) -> bytes:
    """Return one line for each of `messages`, converted from `encoding`, with inner newlines as spaces."""
    if encoding:
        messages = [select_codec(message, encoding).convert_to_utf8(message) for message in messages]
    data = b"\n".join([*messages, b""])
    if data.count(b"\n") > len(messages):
        return b"".join(message.rstrip(b"\r\n").replace(b"\n", b" ") + b"\n" for message in messages)
    return data
