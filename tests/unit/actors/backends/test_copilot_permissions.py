"""Every permission kind of the SDK, from the runtime's JSON to the policy's decision."""

from typing import get_args

import pytest
from copilot import session_events as events

import yak.actors.backends.copilot.sdk.sdk_compat  # noqa: F401 (it patches the SDK's parser)
from yak.actors.backends.copilot.tools.permissions import convert_permission_request
from yak.actors.policy.evaluation import PolicyDecision, evaluate_actions

_SHELL_FIELDS = {"commands": [], "possiblePaths": [], "possibleUrls": [], "hasWriteFileRedirection": False}
_WORKFLOW_FIELDS = {"approvalKey": "k", "canPersistApproval": True, "description": "", "phases": []}
CASES = {
    "read": ({"path": "/etc/hostname"}, "read /etc/hostname"),
    "write": ({"fileName": "/srv/a", "diff": ""}, "write /srv/a"),
    "shell": (_SHELL_FIELDS | {"fullCommandText": "frobnicate"}, "frobnicate"),
    "url": ({"url": "https://a.test/x"}, "fetch https://a.test"),
    "mcp": ({"readOnly": False, "serverName": "s", "toolName": "s-drop", "toolTitle": ""}, "tool s-drop"),
    "custom-tool": ({"toolName": "deploy", "toolDescription": ""}, "tool deploy"),
    "memory": ({"fact": "f", "action": "store", "scope": "user"}, "tool memory:store:user"),
    "hook": ({"toolName": "bash"}, "tool hook:bash"),
    "workflow": (_WORKFLOW_FIELDS | {"operation": "run", "name": "audit"}, "tool workflow:run:audit"),
    "extension-management": ({"operation": "reload"}, "tool extension-management:reload"),
    "extension-permission-access": (
        {"extensionName": "e", "capabilities": ["hooks"]},
        "tool extension-permission-access:e:hooks",
    ),
    "extension-env-access": (
        {"extensionName": "e", "environmentVariables": ["B", "A"]},
        "tool extension-env-access:e:A,B",
    ),
}
"""For each kind: the fields of a request that needs approval, and the rule that the approval offers."""


def test_every_kind_of_the_sdk_has_a_case():
    assert {request_type.kind for request_type in get_args(events.PermissionRequest)} == CASES.keys()


@pytest.mark.parametrize(("kind", "case"), [*CASES.items(), ("future-kind", ({"target": "x"}, "tool future-kind"))])
def test_request_asks_with_a_rule_for_its_subject_and_is_refused_in_a_question(tmp_path, kind, case):
    fields, expected_rule = case
    document = {"kind": kind, "intention": "", "canOfferSessionApproval": False, "toolCallId": "c1"} | fields
    event = {"requestId": "r", "permissionRequest": document, "promptRequest": {"kind": "future-kind"}}
    request = events.PermissionRequestedData.from_dict(event).permission_request
    assert request.tool_call_id == "c1"
    actions = convert_permission_request(request, tmp_path)
    result = evaluate_actions(actions, "guarded", tmp_path)
    assert (result.decision, result.rules) == (PolicyDecision.ASK, (expected_rule,))
    assert evaluate_actions(actions, "read-only", tmp_path).decision is PolicyDecision.REFUSE
