"""Derives samples of every stored type from the type definitions of commit a83aa19. See README.md."""

import json
import sys
from pathlib import Path

import msgspec
from msgspec import inspect

from yak.actors.changes.journal import _News
from yak.actors.changes.records import Record
from yak.actors.changes.windows import Window
from yak.actors.checks.outcomes import Results
from yak.actors.work import Work
from yak.actors.worktrees.contents import Base
from yak.cli.install.plan import _Record
from yak.supervisor.ledger.book import Letter
from yak.wire import a2a, control, frames, receipts, requests, saved, settings

STORED_TYPES = {
    "work": Work,
    "results": Results,
    "status": a2a.TaskStatus,
    "message": a2a.Message,
    "artifact": a2a.Artifact,
    "receipt": receipts.Receipt,
    "push_config": a2a.PushConfig,
    "request": requests.Request,
    "history": requests.Entry,
    "mail": Letter,
    "record": Record,
    "window": Window,
    "news": list[_News],
    "base": Base,
    "summary": frames.Summary,
    "inbox": frames.Inbox,
    "session": saved._File,
    "settings": settings.AgentSettings,
    "options": settings.HostOptions,
    "installed": _Record,
    "host_status": control.HostStatus,
}


def generate_values(node, name="value"):
    """Return JSON values of the type `node` that together use each of its fields, tags and literals."""
    match node:
        case inspect.Metadata():
            return generate_values(node.type, name)
        case inspect.StructType() | inspect.NamedTupleType():
            columns = [generate_values(field.type, field.encode_name) for field in node.fields]
            rows = [[column[index % len(column)] for column in columns] for index in range(max(map(len, columns)))]
            return [build_struct(node, dict(zip(get_field_names(node), row, strict=True))) for row in rows]
        case inspect.UnionType():
            members = [member for member in node.types if not isinstance(member, inspect.NoneType)]
            return [value for member in members for value in generate_values(member, name)]
        case inspect.SetType():
            return [generate_values(node.item_type, name)[:1]]
        case inspect.CollectionType():
            return [generate_values(node.item_type, name)]
        case inspect.DictType():
            return [{generate_values(node.key_type)[0]: value} for value in generate_values(node.value_type, name)]
        case inspect.LiteralType():
            return list(node.values)
        case inspect.EnumType():
            return [member.value for member in node.cls]
        case inspect.StrType():
            return ["http://provider.invalid" if "http" in (node.pattern or "") else name]
        case inspect.BoolType():
            return [True, False]
        case inspect.IntType():
            return [7]
        case inspect.FloatType():
            return [7.5]
        case inspect.BytesType():
            return ["Ynl0ZXM="]
        case inspect.DateTimeType():
            return ["2027-01-01T00:00:00Z"]
        case inspect.AnyType():
            return [name]
    raise TypeError(f"No sample for {node}.")


def generate_defaults(node, name="value"):
    """Yield pairs of JSON values of the type `node`: one omits a struct's defaults, and the other spells them out."""
    match node:
        case inspect.Metadata():
            yield from generate_defaults(node.type, name)
        case inspect.UnionType():
            for member in node.types:
                yield from generate_defaults(member, name)
        case inspect.CollectionType():
            yield from ([[value] for value in pair] for pair in generate_defaults(node.item_type, name))
        case inspect.DictType():
            key = generate_values(node.key_type)[0]
            yield from ([{key: value} for value in pair] for pair in generate_defaults(node.value_type, name))
        case inspect.StructType() | inspect.NamedTupleType():
            required = {}
            defaults = {}
            for field in node.fields:
                default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
                if field.required or (node.cls, field.name) == (Window, "id"):  # its default is random
                    required[field.encode_name] = generate_values(field.type, field.encode_name)[0]
                elif default not in (msgspec.UNSET, msgspec.NODEFAULT):
                    defaults[field.encode_name] = json.loads(msgspec.json.encode(default))
            if defaults:
                yield [build_struct(node, required), build_struct(node, required | defaults)]
            for field in node.fields:
                base = required | defaults if is_positional(node) else required
                for pair in generate_defaults(field.type, field.encode_name):
                    yield [build_struct(node, base | {field.encode_name: value}) for value in pair]


def get_field_names(node):
    return [field.encode_name for field in node.fields]


def is_positional(node):
    return isinstance(node, inspect.NamedTupleType) or node.array_like


def build_struct(node, fields):
    if getattr(node, "tag", None):
        fields = {node.tag_field: node.tag} | fields
    return list(fields.values()) if is_positional(node) else fields


def main():
    with Path(sys.argv[1], "samples.jsonl").open("w") as output:
        for kind, stored_type in STORED_TYPES.items():
            node = inspect.type_info(stored_type)
            for value in generate_values(node):
                print(json.dumps({"kind": kind, "value": value}), file=output)
            for omitted, explicit in generate_defaults(node):
                print(json.dumps({"kind": kind, "value": omitted, "withDefaults": explicit}), file=output)


if __name__ == "__main__":
    main()
