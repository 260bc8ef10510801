"""Redacts the strings of a JSON document that another program wrote, and leaves its binary content intact."""

from typing import Any

from yak.actors.redaction.redactor import get_redactor

_BINARY_KEYS = ("data", "blob")
_MEDIA_TYPE_KEYS = ("mimeType", "media_type")


def redact_document(node: Any, opaque_key_prefixes: tuple[str, ...] = ()) -> Any:
    """Return a redacted copy of `node`. The value of a key with one of `opaque_key_prefixes` is not changed."""
    if isinstance(node, str):
        return get_redactor().redact(node)
    if isinstance(node, list):
        return [redact_document(item, opaque_key_prefixes) for item in node]
    if not isinstance(node, dict):
        return node
    return {
        key: value
        if key.startswith(opaque_key_prefixes) or _is_binary(node, key)
        else redact_document(value, opaque_key_prefixes)
        for key, value in node.items()
    }


def _is_binary(node: dict[str, Any], key: str) -> bool:
    if not isinstance(node[key], str):
        return False
    return key == "base64" or (key in _BINARY_KEYS and any(name in node for name in _MEDIA_TYPE_KEYS))
