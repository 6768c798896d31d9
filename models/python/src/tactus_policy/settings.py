"""Changes and lists the fields of nested dataclasses by their dotted names."""

import json
import math
from dataclasses import asdict, fields, is_dataclass, replace
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from tactus_policy.errors import InputError

T = TypeVar("T")


def flatten(settings: Any, prefix: str = "") -> dict[str, Any]:
    """Every field as a JSON value."""
    flat: dict[str, Any] = {}
    for field in fields(settings):
        value = getattr(settings, field.name)
        if is_dataclass(value):
            flat |= flatten(value, f"{prefix}{field.name}.")
        else:
            flat[prefix + field.name] = json.loads(json.dumps(value, default=asdict))
    return flat


def change(settings: T, texts: dict[str, str], prefix: str = "") -> T:
    """Sets all fields at once, since their checks may relate one to another."""
    known = flatten(settings, prefix)
    for key in texts.keys() - known.keys():
        listed = ", ".join(f"{name}={_spell(value)}" for name, value in known.items())
        raise InputError(f"there is no setting {key}. Give --set one of: {listed}.")

    changes = {}
    for name, kind in get_type_hints(type(settings)).items():
        key = prefix + name
        if key in texts:
            try:
                changes[name] = _parse(texts[key], kind)
            except ValueError as error:
                raise InputError(
                    f"{key} cannot be '{texts[key]}'. Give {_describe(kind)}."
                ) from error
        elif inner := {k: v for k, v in texts.items() if k.startswith(f"{key}.")}:
            changes[name] = change(getattr(settings, name), inner, f"{key}.")
    return replace(settings, **changes)  # type: ignore[type-var]


def _parse(text: str, kind: Any) -> Any:
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        (other,) = set(parts) - {NoneType}
        return None if text.lower() == "none" else _parse(text, other)
    if origin is tuple:
        items = text.split(",")
        kinds = parts[:1] * len(items) if parts[-1] is Ellipsis else parts
        return tuple(_parse(*pair) for pair in zip(items, kinds, strict=True))
    if origin is Literal:
        return parts[list(map(str, parts)).index(text)]
    if kind is bool:
        return bool(("false", "true").index(text.lower()))

    value = kind(text)
    if kind is float and not math.isfinite(value):
        raise ValueError(text)
    return value


def _describe(kind: Any) -> str:
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return ", or ".join(map(_describe, parts))
    if origin is tuple:
        count = "" if parts[-1] is Ellipsis else f"{len(parts)} "
        return f"{count}values with commas between, each {_describe(parts[0])}"
    if origin is Literal:
        return " or ".join(map(str, parts))
    words = {
        bool: "true or false",
        int: "a whole number",
        float: "a finite number",
        NoneType: "none",
    }
    return words.get(kind, "text")


def _spell(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_spell, value))
    return value if isinstance(value, str) else str(value).lower()
