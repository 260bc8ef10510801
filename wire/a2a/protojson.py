"""Reads JSON from outside into structs, in any spelling that ProtoJSON allows."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable
from functools import cache
from typing import Any

import msgspec
from msgspec import inspect, json

from yak.wire.errors import ErrorCode, YakError

MAX_DEPTH = 32
"""Protobuf stops at 100 nested messages and spends three on each JSON object, so clients can read back this much."""
MAX_DIGITS = 308
"""Protobuf holds every number as a double."""


_OUTLINE = bytes.maketrans(b"{}123456789", b"[]000000000")
_ALL_BUT_BRACKETS = bytes(set(range(256)) - set(b"[]"))
_LONG_NUMBER = b"0" * (MAX_DIGITS + 1)
_DEPTH_ERROR_MESSAGE = f"The JSON is nested more than {MAX_DEPTH} levels deep. Flatten it, or send it as text."
_INTEGER = re.compile(r"-?[0-9]{1,20}(\.0*)?")
_STANDARD_BASE64 = str.maketrans("-_", "+/")
_get_type_info: Callable[[type], inspect.Type] = cache(inspect.type_info)


def decode_protojson[T](data: bytes, target_type: type[T]) -> T:
    """Decode `data` as `target_type`. Raise `YakError` if it is invalid or past a limit.

    `target_type` must forbid unknown fields, which is how a non-canonical spelling leaves the fast path.
    """
    _check_limits(data)
    try:
        return parse_json(data, target_type)
    except msgspec.ValidationError:
        pass
    try:
        return convert_protojson(parse_json(data, object), target_type)
    except msgspec.ValidationError as error:
        raise _build_validation_error(error) from None


def convert_protojson[T](value: object, target_type: type[T]) -> T:
    """Convert a parsed `value`, such as a query string, to `target_type`. Raise `YakError` if it is invalid."""
    try:
        return msgspec.convert(_canonicalize_value(value, _get_type_info(target_type)), target_type)
    except msgspec.ValidationError as error:
        raise _build_validation_error(error) from None


def parse_json[T](data: bytes, target_type: type[T]) -> T:
    """Decode `data` strictly. Raise `YakError` for invalid JSON, and `ValidationError` for another type."""
    try:
        return json.decode(data.removeprefix(BOM_UTF8), type=target_type)
    except msgspec.ValidationError:
        raise
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise YakError(ErrorCode.PARSE_ERROR, f"The body is not JSON in UTF-8: {error}.") from None
    except RecursionError:
        raise YakError(ErrorCode.INVALID_PARAMS, _DEPTH_ERROR_MESSAGE) from None


def _build_validation_error(cause: object) -> YakError:
    return YakError(ErrorCode.INVALID_PARAMS, f"The request is not valid: {str(cause)[:300]}.")


def _check_limits(data: bytes) -> None:
    """Raise `YakError` past MAX_DEPTH or MAX_DIGITS. It scans the bytes, so that a refusal builds no objects."""
    outline = data.translate(_OUTLINE)
    if outline.count(b"[") <= MAX_DEPTH and _LONG_NUMBER not in outline:
        return
    parse_json(data, msgspec.Raw)  # What follows relies on quotes and brackets being paired.
    outline = b"".join(outline.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')[::2])
    if _LONG_NUMBER in outline:
        raise _build_validation_error(f"a number has more than {MAX_DIGITS} digits. Send it as a string")
    brackets = outline.translate(None, _ALL_BUT_BRACKETS)
    for _ in range(MAX_DEPTH):
        brackets = brackets.replace(b"[]", b"")
    if brackets:
        raise YakError(ErrorCode.INVALID_PARAMS, _DEPTH_ERROR_MESSAGE)


def _canonicalize_value(value: Any, type_info: inspect.Type) -> Any:
    """Return `value` in its canonical spelling. What ProtoJSON does not allow is left for msgspec to refuse."""
    match type_info, value:
        case inspect.UnionType(types=(inner_type, inspect.NoneType())), _:
            return _canonicalize_value(value, inner_type)
        case inspect.StructType(fields=fields), dict():
            return _canonicalize_fields(value, fields)
        case inspect.ListType(item_type=item), list():
            return [_canonicalize_value(element, item) for element in value]
        case inspect.IntType(), float() if value.is_integer():
            return int(value)
        case inspect.IntType(), str() if _INTEGER.fullmatch(value):
            return int(value.partition(".")[0])
        case inspect.BoolType(), str():
            return {"true": True, "false": False}.get(value.lower(), value)
        case inspect.EnumType(cls=members), int() | str():
            # Members are declared in the order of their numbers.
            return {str(number): member.value for number, member in enumerate(members)}.get(str(value), value)
        case inspect.BytesType(), str():
            return value.translate(_STANDARD_BASE64) + "=" * (-len(value) % 4)
    return value


def _canonicalize_fields(value: dict[str, Any], fields: tuple[inspect.Field, ...]) -> dict[str, Any]:
    canonical_fields = {}
    for field in fields:
        is_nullable = isinstance(field.type, inspect.AnyType)  # Elsewhere null means absent.
        for name in {field.name, field.encode_name} & value.keys():
            if value[name] is None and not is_nullable:
                continue
            if field.encode_name in canonical_fields:
                raise _build_validation_error(f"it has both `{field.encode_name}` and `{field.name}`")
            canonical_fields[field.encode_name] = _canonicalize_value(value[name], field.type)
    return canonical_fields
