"""Declares what each backend supports. Refusals of settings and the table in `docs/backends.md` derive from it."""

from collections.abc import Mapping
from enum import Enum

from msgspec import Struct

from yak.wire.settings import BackendName, ReasoningEffort


class Capability(Enum):
    """Something that not every backend supports. The value is its row's label in the manual."""

    POLICY = "The policy, approvals and read-only tasks"
    SANDBOX = "`--sandbox`"
    REPOSITORY_MCP_SERVERS = "The repository's MCP servers, with `--trust`"
    PERSONA = "`--persona`"
    MODEL = "`--model`"
    MODEL_LIST = "`yakctl models`"
    REASONING_EFFORT = "`--reasoning-effort`"
    PROVIDER = "`--provider-url` and the other provider options"
    CONTEXT_SIZE = "`--context-size`"
    PROMPT_PROFILE = "`--prompt-profile`"
    TOKEN_BUDGET = "`--max-tokens`"
    COMPACTION = "`/compact`"


class BackendDeclaration(Struct, frozen=True):
    """One backend's name for people, and its limitations."""

    title: str
    limitations: Mapping[Capability, str] = {}
    """The reason for each capability that the backend lacks, as a clause that follows a colon."""
    unsupported_efforts: tuple[ReasoningEffort, ...] = ()
    """The values of `reasoning_effort` that the backend does not have."""
    can_prestart: bool = False
    """Whether its runtime can start before the turn is known."""


def _build_common_limitations(title: str, *supported: Capability) -> dict[Capability, str]:
    """Return the limitations of an agent that calls its model itself, except the `supported` capabilities."""
    limitations = {
        Capability.SANDBOX: "the sandbox is part of the Copilot runtime",
        Capability.REPOSITORY_MCP_SERVERS: f"yakd does not start a repository's MCP servers for {title}",
        Capability.PERSONA: "a persona is a custom agent of the Copilot runtime",
        Capability.MODEL_LIST: f"{title} has its own list of models",
        Capability.REASONING_EFFORT: f"{title} takes it from its own settings",
        Capability.PROVIDER: f"{title} uses its own sign-in and provider settings",
        Capability.CONTEXT_SIZE: f"{title} manages its own context window",
        Capability.PROMPT_PROFILE: f"{title} has its own system prompt",
        Capability.COMPACTION: f"{title} compacts its own history",
    }
    return {capability: reason for capability, reason in limitations.items() if capability not in supported}


BACKENDS: Mapping[BackendName, BackendDeclaration] = {
    "copilot": BackendDeclaration("GitHub Copilot", can_prestart=True),
    "claude": BackendDeclaration(
        "Claude Code",
        _build_common_limitations("Claude Code", Capability.REPOSITORY_MCP_SERVERS, Capability.REASONING_EFFORT),
        unsupported_efforts=("none", "minimal"),
    ),
    "codex": BackendDeclaration(
        "Codex",
        _build_common_limitations(
            "Codex", Capability.REPOSITORY_MCP_SERVERS, Capability.REASONING_EFFORT, Capability.COMPACTION
        ),
    ),
    "acp": BackendDeclaration(
        "the ACP agent",
        _build_common_limitations("the ACP agent", Capability.COMPACTION)
        | {
            Capability.POLICY: "an ACP agent may write files and run commands without asking first",
            Capability.MODEL: "the model is chosen by `--agent-command` or by the agent's own settings",
            Capability.TOKEN_BUDGET: "an ACP agent need not report its token usage",
        },
    ),
    "echo": BackendDeclaration("echo"),  # runs no model and no tool, so no setting can be violated
}


def has_capability(backend: BackendName, capability: Capability) -> bool:
    """Return whether `backend` supports `capability`."""
    return capability not in BACKENDS[backend].limitations
