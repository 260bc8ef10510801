"""Converts a Copilot permission request to policy actions."""

import json
from pathlib import Path

from copilot import session_events as events

from yak.actors.policy.actions import Action, FetchAction, ReadAction, ShellAction, ToolAction, WriteAction

_BOOKKEEPING_KEYS = frozenset({"kind", "toolCallId", "managedApprovalRequired", "approvalKey", "canPersistApproval"})


def convert_permission_request(request: events.PermissionRequest, directory: Path) -> list[Action]:
    """Return the actions that `request` needs, all of which must be allowed.

    Paths are made absolute against `directory`. Symlinks and `..` are left for the policy to resolve.
    """
    match request:
        case events.PermissionRequestRead():
            return [ReadAction(str(directory / request.path))]
        case events.PermissionRequestWrite():
            edited_paths = [
                version.path for edit in request.file_edits or () for version in (edit.before, edit.after) if version
            ]
            paths = dict.fromkeys(str(directory / path) for path in (request.file_name, *edited_paths))
            return [WriteAction(path, request.diff) for path in paths]
        case events.PermissionRequestShell():
            return [ShellAction(request.full_command_text)]
        case events.PermissionRequestUrl():
            return [FetchAction(request.url)]
        case events.PermissionRequestMcp():
            return [ToolAction(request.tool_name, json.dumps(request.args), request.read_only)]
        case events.PermissionRequestCustomTool():
            return [ToolAction(request.tool_name, json.dumps(request.args))]
        case _:
            details = json.dumps(
                {key: value for key, value in request.to_dict().items() if key not in _BOOKKEEPING_KEYS}
            )
            return [ToolAction(":".join([request.kind, *_list_subjects(request)]), details)]


def _list_subjects(request: events.PermissionRequest) -> list[str]:
    """Return what `request` concerns. It is part of the tool's name, so that a stored rule allows nothing else."""
    match request:
        case events.PermissionRequestMemory():
            return [member.value for member in (request.action, request.scope) if member]
        case events.PermissionRequestHook():
            return [request.tool_name]
        case events.PermissionRequestWorkflow():
            return [request.operation.value, request.name]
        case events.PermissionRequestExtensionManagement():
            return list(filter(None, (request.operation, request.extension_name)))
        case events.PermissionRequestExtensionPermissionAccess():
            return [request.extension_name, ",".join(sorted(request.capabilities))]
        case events.PermissionRequestExtensionEnvAccess():
            return [request.extension_name, ",".join(sorted(request.environment_variables))]
        case _:
            return []
