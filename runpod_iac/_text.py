"""Turns the bytes of a user's text file into text."""

import codecs
import json


def encoding_of(data: bytes) -> str:
    """Return the name of the codec that `data` is written in: UTF-8, UTF-16 or UTF-32.

    Windows tools write byte order marks and UTF-16. The codec drops the mark when it decodes, and writes one when it
    encodes, so a file that is written back with this codec keeps its mark.
    """
    return json.detect_encoding(data)


def decode(data: bytes) -> str:
    """Return the text of a file without its byte order mark. Raises UnicodeDecodeError if `data` is not text."""
    return data.decode(encoding_of(data))


def exact_encoding(data: bytes) -> str:
    """Return a codec that keeps the byte order, and reads a BOM as a character, so that no byte changes on saving."""
    name = encoding_of(data).removesuffix("-sig")
    if name in ("utf-16", "utf-32"):
        return f"{name}-le" if data.startswith(codecs.BOM_LE) else f"{name}-be"
    return name
