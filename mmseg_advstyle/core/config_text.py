"""Writing configs as Python source that MMEngine reads back unchanged, and parsing such text."""

import ast
import keyword
import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from ..errors import InputError

_LINE_WIDTH = 100
_INDENT = "    "
_MAX_TEXT_LENGTH = 2**22
_MAX_DEPTH = 32


def format_config(settings: Mapping[str, object]) -> str:
    """Format each setting as an assignment.

    Unlike MMEngine's ``pretty_text``, this escapes dict keys and keeps their order.
    """
    return "".join(f"{key} = {format_literal(value)}\n" for key, value in settings.items())


def format_literal(value: object, depth: int = 0) -> str:
    """Format ``value`` as an expression that contains none of MMEngine's ``{{ }}`` templates."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    if isinstance(value, str):
        return re.sub(r"\{(?=\{)", r"\\x7b", repr(value))
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    if isinstance(value, type):  # a registry also accepts the qualified name
        return repr(f"{value.__module__}.{value.__name__}")
    if isinstance(value, Mapping):
        pairs = [(key, format_literal(item, depth + 1)) for key, item in value.items()]
        if all(map(_is_keyword_argument, value)):
            return _join_items("dict(", [f"{key}={text}" for key, text in pairs], ")", depth)
        return _join_items("{", [f"{format_literal(k)}: {text}" for k, text in pairs], "}", depth)
    if isinstance(value, (list, tuple)):
        items = [format_literal(item, depth + 1) for item in value]
        if isinstance(value, list):
            return _join_items("[", items, "]", depth)
        return f"({items[0]},)" if len(items) == 1 else _join_items("(", items, ")", depth)
    return repr(value)


def parse_literal_config(text: str) -> dict[str, Any]:
    """Return the settings that ``text`` assigns literals to, without executing it.

    Raises:
        InputError: ``text`` is too long or nested too deeply, or its syntax is invalid.
    """
    if len(text) > _MAX_TEXT_LENGTH:
        raise InputError(f"its config exceeds {_MAX_TEXT_LENGTH:,} characters")
    try:
        statements = ast.parse(text).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"its config is not valid Python ({error})") from error
    settings = {}
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name(name)], value):
                with suppress(_NotLiteralError):
                    settings[name] = _parse_literal(value, 0)
    return settings


class _NotLiteralError(Exception):
    """An expression that only executing it could evaluate."""


def _parse_literal(node: ast.expr | None, depth: int) -> Any:
    if depth > _MAX_DEPTH:
        raise InputError(f"its config is nested more than {_MAX_DEPTH} levels deep")

    def parse(child: ast.expr | None) -> Any:
        return _parse_literal(child, depth + 1)

    match node:
        case ast.Constant(value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
        case ast.Call(ast.Name("float"), [ast.Constant("inf" | "-inf" | "nan" as name)]):
            return float(name)
        case ast.List(items) | ast.Tuple(items):
            return (list if isinstance(node, ast.List) else tuple)(map(parse, items))
        case ast.Dict(keys, values):
            return dict(zip(map(parse, keys), map(parse, values)))
        case ast.Call(ast.Name("dict"), [ast.Dict() as mapping], []):
            return parse(mapping)
        case ast.Call(ast.Name("dict"), [], arguments) if all(item.arg for item in arguments):
            return {argument.arg: parse(argument.value) for argument in arguments}
    raise _NotLiteralError


def _is_keyword_argument(key: object) -> bool:
    # Python normalizes non-ASCII identifiers, which can change them.
    is_identifier = isinstance(key, str) and key.isascii() and key.isidentifier()
    return is_identifier and not keyword.iskeyword(str(key)) and key != "__debug__"


def _join_items(opening: str, items: list[str], closing: str, depth: int) -> str:
    line = f"{opening}{', '.join(items)}{closing}"
    if "\n" not in line and len(line) + len(_INDENT) * depth <= _LINE_WIDTH:
        return line
    lines = "".join(f"{_INDENT * (depth + 1)}{item},\n" for item in items)
    return f"{opening}\n{lines}{_INDENT * depth}{closing}"
