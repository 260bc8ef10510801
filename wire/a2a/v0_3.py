"""Converts the JSON of A2A 1.0 tasks and events to 0.3. The converter in a2a-sdk is about fifty times slower.

0.3 has two formats: that of JSON-RPC and webhooks, and the protobuf one of HTTP+JSON, which `rest` selects.
"""

from base64 import b64encode
from typing import Any

from yak.wire.a2a.types import TaskState

Json = dict[str, Any]

WRAPPED_DATA_KEY = "data_part_compat"
"""In a part's metadata, it means that `data` is `{"value": ...}`. 0.3 takes only objects, so a2a-sdk wraps the rest."""

_KINDS = {"task": "task", "message": "message", "statusUpdate": "status-update", "artifactUpdate": "artifact-update"}
_LABELS = {state.value: state.label for state in TaskState}
_ROLES = {"ROLE_USER": "user", "ROLE_AGENT": "agent"}


def convert_event(source: Json, *, rest: bool = False, final: bool = False) -> Json:
    """Return the stream event `source` in 0.3 format. `final` marks a status update as the last of its stream."""
    ((kind, body),) = source.items()
    if kind == "message":
        body = _convert_message(body, rest=rest)
    elif kind == "task":
        body = convert_task(body, rest=rest)
    elif kind == "statusUpdate":
        body = body | {"status": _convert_status(body["status"], rest=rest), "final": final}
    else:
        body = {"lastChunk": False} | body | {"artifact": _convert_artifact(body["artifact"], rest=rest)}
    return {kind: body} if rest else body | {"kind": _KINDS[kind]}


def convert_task(source: Json, *, rest: bool = False) -> Json:
    """Return the task `source` in 0.3 format."""
    converted = source | {"status": _convert_status(source["status"], rest=rest)}
    if "artifacts" in source:
        converted["artifacts"] = [_convert_artifact(item, rest=rest) for item in source["artifacts"]]
    if "history" in source:
        converted["history"] = [_convert_message(item, rest=rest) for item in source["history"]]
    return converted if rest else converted | {"kind": "task"}


def _convert_status(source: Json, *, rest: bool) -> Json:
    state = source["state"].replace("CANCELED", "CANCELLED") if rest else _LABELS[source["state"]]
    converted = source | {"state": state}
    if "message" in source:
        converted["message"] = _convert_message(source["message"], rest=rest)
    return converted


def _convert_artifact(source: Json, *, rest: bool) -> Json:
    return source | {"parts": [_convert_part(item, rest=rest) for item in source["parts"]]}


def _convert_message(source: Json, *, rest: bool) -> Json:
    parts = [_convert_part(item, rest=rest) for item in source["parts"]]
    if rest:
        return {key: source[key] for key in source if key not in ("parts", "referenceTaskIds")} | {"content": parts}
    return source | {"kind": "message", "role": _ROLES[source["role"]], "parts": parts}


def _convert_part(source: Json, *, rest: bool) -> Json:
    content: object
    metadata = source.get("metadata")
    if "text" in source:
        kind = "text"
        content = source["text"]
    elif "data" in source:
        kind = "data"
        content = source["data"]
        if not isinstance(content, dict):
            content = {"value": content}
            metadata = (metadata or {}) | {WRAPPED_DATA_KEY: True}
        if rest:
            content = {"data": content}
    else:
        kind = "file"
        content = _convert_file(source, rest=rest)
    converted = {kind: content} if rest else {"kind": kind, kind: content}
    return converted if metadata is None else converted | {"metadata": metadata}


def _convert_file(part: Json, *, rest: bool) -> Json:
    if "url" in part:
        file = {"fileWithUri" if rest else "uri": part["url"]}
    else:
        file = {"fileWithBytes": b64encode(part["raw"].encode()).decode()} if rest else {"bytes": part["raw"]}
    return file | {old: part[new] for old, new in (("mimeType", "mediaType"), ("name", "filename")) if new in part}
