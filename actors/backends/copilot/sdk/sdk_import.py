"""Imports the Copilot SDK in a quarter of its usual time and half of its usual memory.

The SDK generates about 1,900 dataclasses, of which a turn uses a few dozen. Here each one gets its methods when it is
first instantiated. This depends on the pinned SDK version, which never inspects or subclasses those classes.
"""

import dataclasses
import importlib
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Any

_COMMON_CLASS_NAMES = {
    "copilot.generated.rpc": """
        AgentsDiscoverRequest ClientGlobalApiHandlers ClientSessionApiHandlers CurrentModel InstructionsGetSourcesResult
        LlmInferenceHTTPRequestChunkRequest LlmInferenceHTTPRequestChunkResult LlmInferenceHTTPRequestStartRequest
        LlmInferenceHTTPRequestStartResult LlmInferenceHTTPResponseChunkRequest LlmInferenceHTTPResponseChunkResult
        LlmInferenceHTTPResponseStartRequest LlmInferenceHTTPResponseStartResult LlmInferenceSetProviderResult
        MCPDiscoverRequest MCPDiscoverResult MCPHostState MCPServerList PermissionDecisionApproveOnce
        PermissionDecisionRequest PermissionRequestResult ProtocolExternalToolDefinition ServerAgentList
        SessionUpdateOptionsParams SessionUpdateOptionsResult ShellInitScript ShellOptions Skill SkillList TaskList
        _ConnectResult _HookInvokeRequest _HookInvokeResponse
    """,
    "copilot.generated.session_events": """
        AssistantIdleData AssistantMessageData AssistantMessageDeltaData AssistantMessageToolRequest
        AssistantToolCallDeltaData AssistantTurnStartData AssistantUsageData CapabilitiesChangedData
        CapabilitiesChangedUI PermissionApproved PermissionCompletedData PermissionPromptRequestCommands
        PermissionPromptRequestRead PermissionPromptRequestWrite PermissionRequestRead PermissionRequestShell
        PermissionRequestShellCommand PermissionRequestShellCommandSegment PermissionRequestWrite
        PermissionRequestedData PermissionWriteFileContent PermissionWriteFileEdit SandboxDecisionData
        SessionBackgroundTasksChangedData SessionEvent SessionIdleData SubagentDeselectedData
        ToolExecutionCompleteContentShellExit ToolExecutionCompleteData ToolExecutionCompleteFileEdit
        ToolExecutionCompleteResult ToolExecutionCompleteShellExecution ToolExecutionPartialResultData
        ToolExecutionStartData ToolExecutionStartShellToolInfo ToolShellOutputData UsageAccountingIdentity
        UserMessageData
    """,
}
"""The generated modules, and the classes that most turns use. Actors share those if the zygote completes them."""
_UNUSED_LIBRARIES: dict[str, dict[str, type]] = {
    # For tools and responses that are declared as Pydantic models. Ours are declared by JSON Schema.
    "pydantic": {"BaseModel": type("BaseModel", (), {}), "ValidationError": ValueError},
    # For timestamps, which `sdk_compat.py` parses instead.
    "dateutil": {},
    "dateutil.parser": {},
}
"""The libraries that the SDK imports for features that we do not use, and the names that it takes from each."""

_deferred_classes: set[type] = set()
_completion_lock = threading.Lock()


@cache
def import_sdk() -> None:
    """Import the SDK and apply `sdk_compat.py`. Call it before any other import of the SDK, or it saves nothing."""
    with _defer_generated_dataclasses(), _stub_unused_libraries():
        importlib.import_module("copilot")
    importlib.import_module("yak.actors.backends.copilot.sdk.sdk_compat")
    for module_name, class_names in _COMMON_CLASS_NAMES.items():
        for class_name in class_names.split():
            _complete_dataclass(getattr(sys.modules[module_name], class_name))


def _complete_dataclass(cls: type) -> None:
    with _completion_lock:
        if cls in _deferred_classes:
            dataclass(cls)
            _deferred_classes.remove(cls)


def _create_instance(cls: type, /, *_arguments: Any, **_keywords: Any) -> Any:
    if cls in _deferred_classes:
        _complete_dataclass(cls)
    return object.__new__(cls)


def _defer_dataclass(cls: Any = None, /, **options: Any) -> Any:
    if cls is None or options or cls.__module__ not in _COMMON_CLASS_NAMES:
        return dataclass(cls, **options)
    cls.__new__ = _create_instance
    _deferred_classes.add(cls)
    return cls


@contextmanager
def _defer_generated_dataclasses() -> Iterator[None]:
    vars(dataclasses)["dataclass"] = _defer_dataclass
    try:
        yield
    finally:
        vars(dataclasses)["dataclass"] = dataclass


@contextmanager
def _stub_unused_libraries() -> Iterator[None]:
    """Satisfy imports of `_UNUSED_LIBRARIES` with stubs. A later import gets the real library."""
    names = [name for name in _UNUSED_LIBRARIES if name not in sys.modules]
    for name in names:
        sys.modules[name] = ModuleType(name)
        vars(sys.modules[name]).update(_UNUSED_LIBRARIES[name])
    try:
        yield
    finally:
        for name in names:
            del sys.modules[name]
