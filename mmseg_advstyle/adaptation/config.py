"""Parsing of plain settings into frozen dataclasses, with type and range checks."""

from dataclasses import MISSING, dataclass, fields, is_dataclass
from typing import Annotated, Any, get_args, get_origin

from ..core.validation import check_range
from ..errors import InputError


@dataclass(frozen=True)
class Range:
    """The inclusive bounds of a numeric field, as in ``Annotated[int, Range(1, 10)]``."""

    minimum: float
    maximum: float


Ratio = Annotated[float, Range(0, 1)]


def parse_config[ConfigT](config_type: type[ConfigT], settings: object, path: str = "") -> ConfigT:
    """Build the dataclass ``config_type`` from a dict. Dataclass fields are parsed recursively.

    Args:
        config_type: A dataclass. Fields annotated with a :class:`Range` or as dicts are checked.
        settings: The values of its fields.
        path: The key path of ``settings``, for error messages.

    Raises:
        InputError: A key is unknown or missing, or a value has the wrong type or is out of range.
    """
    assert is_dataclass(config_type)
    values = _parse_value(dict, settings, path)
    declared = {field.name: field for field in fields(config_type) if field.init}
    prefix = f"{path}." if path else ""
    if unknown := sorted(values.keys() - declared.keys()):
        raise InputError(
            f"Unknown setting {prefix}{unknown[0]}. The valid keys are {', '.join(declared)}."
        )
    for name, field in declared.items():
        if name not in values and field.default is field.default_factory is MISSING:
            raise InputError(f"The config has no setting {prefix}{name}. Add it.")
    return config_type(
        **{key: _parse_value(declared[key].type, values[key], prefix + key) for key in values}
    )


def _parse_value(annotation: Any, value: Any, path: str) -> Any:
    if isinstance(annotation, type) and is_dataclass(annotation):
        return parse_config(annotation, value, path)
    if dict in (annotation, get_origin(annotation)) and not isinstance(value, dict):
        raise InputError(
            f"{path} must be a dict, got {value!r}. Set one key, as in {path}.KEY=VALUE."
        )
    if get_origin(annotation) is Annotated:
        number_type, bounds = get_args(annotation)
        check_range("Invalid setting", path, value, bounds.minimum, bounds.maximum)
        if number_type is int and not isinstance(value, int):
            raise InputError(f"{path} must be an integer, got {value!r}.")
    return value
