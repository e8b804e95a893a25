"""Parsing JSON and XML annotation files within limits of size and nesting."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np

from ....errors import InputError

MAX_FILE_BYTES = 2**31
MAX_DEPTH = 32

ENTRY_ERRORS = (KeyError, TypeError, ValueError, AttributeError, OverflowError)
"""What reading a field raises if it is missing or has another type."""

_NON_STRUCTURAL_BYTES = bytes(set(range(256)) - set(b'[]{}"'))
_DEPTH_CHUNK_SIZE = 2**20


def build_entry_error(location: str, error: Exception) -> InputError:
    """Describe one of ``ENTRY_ERRORS``."""
    cause = f"lacks the field {error}" if isinstance(error, KeyError) else f"is invalid ({error})"
    return InputError(f"{location} {cause}. Correct it, or export the annotations again.")


def read_bytes(path: str, size: int = -1) -> bytes:
    """Return the first ``size`` bytes of an annotation file, by default all."""
    try:
        if size < 0 and os.path.getsize(path) > MAX_FILE_BYTES:
            raise InputError(
                f"{path} is larger than {MAX_FILE_BYTES >> 30} GiB. Export it in several parts."
            )
        with open(path, "rb") as file:
            return file.read(size)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def read_json(path: str, object_hook: Callable[[dict[str, Any]], object]) -> Any:
    """Parse a UTF-8 file, and replace each object by the result of ``object_hook``."""
    content = read_bytes(path)
    _check_json_depth(path, content)
    with _convert_syntax_errors(path, "UTF-8 JSON"):
        text = content.decode("utf-8-sig")
        del content
        return json.loads(text, object_hook=object_hook)


def read_xml(path: str, on_child: Callable[[Element], None]) -> None:
    """Pass each child of the root element to ``on_child``, and then discard its contents."""
    builder, parser, depth = TreeBuilder(), expat.ParserCreate(), 0

    def start_element(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        if (depth := depth + 1) > MAX_DEPTH:
            raise _build_depth_error(f"{path}, line {parser.CurrentLineNumber},")
        builder.start(tag, attributes)

    def end_element(tag: str) -> None:
        nonlocal depth
        element = builder.end(tag)
        if (depth := depth - 1) == 1:
            on_child(element)
            element.clear()

    def reject_entity(name: str, *details: object) -> None:
        raise InputError(
            f"{path}, line {parser.CurrentLineNumber}, declares the XML entity {name!r}, which is "
            "not expanded. Remove the DOCTYPE, and write the entity's text in its place."
        )

    parser.StartElementHandler, parser.EndElementHandler = start_element, end_element
    parser.CharacterDataHandler, parser.EntityDeclHandler = builder.data, reject_entity
    with _convert_syntax_errors(path, "XML"):
        parser.Parse(read_bytes(path), True)


@contextmanager
def _convert_syntax_errors(path: str, format_name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ValueError, LookupError, expat.ExpatError) as error:
        raise InputError(f"{path} is not valid {format_name} ({error}). Export it again.") from None


def _build_depth_error(location: str) -> InputError:
    return InputError(f"{location} is nested deeper than {MAX_DEPTH} levels. Export it again.")


def _check_json_depth(path: str, content: bytes) -> None:
    """Count the open brackets outside strings, before the parser recurses into them."""
    unescaped = content.replace(b"\\\\", b"").replace(b'\\"', b"")
    symbols = np.frombuffer(unescaped.translate(None, _NON_STRUCTURAL_BYTES), np.uint8)
    depth, starts_in_string = 0, False
    for start in range(0, len(symbols), _DEPTH_CHUNK_SIZE):
        chunk = symbols[start : start + _DEPTH_CHUNK_SIZE]
        is_quote = chunk == ord('"')
        is_in_string = np.logical_xor.accumulate(is_quote) ^ starts_in_string
        steps = np.where((chunk == ord("[")) | (chunk == ord("{")), 1, -1)
        depths = depth + np.cumsum(steps * ~(is_in_string | is_quote))
        if depths.max() > MAX_DEPTH:
            raise _build_depth_error(path)
        depth, starts_in_string = int(depths[-1]), bool(is_in_string[-1])
