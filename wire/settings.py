"""The settings of a host and of an agent, and how they combine into what an actor is started with."""

from collections.abc import Mapping
from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

from yak.wire.errors import ErrorCode, YakError

ProviderType = Literal["openai", "azure", "anthropic"]
PROVIDER_TYPES: tuple[ProviderType, ...] = ("openai", "azure", "anthropic")
ProviderApi = Literal["completions", "responses"]
ReasoningEffort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
PromptProfile = Literal["auto", "full", "compact"]
KEY_COMMAND_VARIABLE = "COPILOT_PROVIDER_API_KEY_COMMAND"
BEARER_TOKEN_VARIABLE = "COPILOT_PROVIDER_BEARER_TOKEN"
PROVIDER_KEY_VARIABLES = (BEARER_TOKEN_VARIABLE, KEY_COMMAND_VARIABLE, "COPILOT_PROVIDER_API_KEY")
"""The variables that authenticate to `COPILOT_PROVIDER_BASE_URL`. The first that is set applies."""
_MODEL_VARIABLES = (
    "COPILOT_MODEL",
    "REPOSITORY_AGENT_MODEL",
    "COPILOT_PROVIDER_MODEL_ID",
    "COPILOT_PROVIDER_WIRE_MODEL",
)
_NOTIFY_AFTER_SECONDS = 30
BackendName = Literal["copilot", "claude", "codex", "acp", "echo"]
Policy = Literal["read-only", "guarded", "ask", "open"]
DecisionKind = Literal["breaking", "conflict", "stalemate", "failure", "budget", "product"]
Url = Annotated[str, Meta(pattern=r"^https?://[^/@\s]+(/\S*)?$")]
"""No `user:password@`: settings are saved and shown, and never hold a secret."""
VariableName = Annotated[str, Meta(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class ModelSettings(Struct, frozen=True, rename="camel", omit_defaults=True):
    """The model and its provider. With no `provider_url`, the Copilot sign-in provides the model."""

    model: str | None = None
    provider_url: Url | None = None
    provider_type: ProviderType | None = None
    provider_key_env: VariableName | None = None
    """The name of the variable that holds the provider's key."""
    context_size: Annotated[int, Meta(ge=1024, le=100_000_000)] | None = None
    """The model's context window, in tokens. If None, it is learned from the provider."""
    provider_api: ProviderApi | None = None
    """If None, it is chosen from the provider and the model."""
    reasoning_effort: ReasoningEffort | None = None
    """If None, the model's default applies."""
    prompt_profile: PromptProfile | None = None
    """None means `auto`, unless the host has a profile."""

    @staticmethod
    def from_environment(env: Mapping[str, str]) -> ModelSettings:
        """Read the settings from the variables in `env`. Raise `YakError` for an invalid value."""
        url = env.get("COPILOT_PROVIDER_BASE_URL", "").strip() or None
        key_variable = next((name for name in PROVIDER_KEY_VARIABLES if env.get(name, "").strip()), None)
        return ModelSettings(
            model=next(filter(None, map(env.get, _MODEL_VARIABLES)), None),
            provider_url=url,
            provider_type=_read_choice(env, "COPILOT_PROVIDER_TYPE", PROVIDER_TYPES),
            provider_key_env=key_variable if url else None,
            provider_api=_read_choice(env, "COPILOT_PROVIDER_WIRE_API", get_args(ProviderApi)),
            prompt_profile=_read_choice(env, "YAK_PROMPT_PROFILE", get_args(PromptProfile)),
        )

    def with_defaults(self, base: ModelSettings) -> ModelSettings:
        """Return these settings with unset fields taken from `base`.

        A different provider inherits only the model name and the prompt profile: the rest belongs to the URL.
        """
        inherited = base if self.provider_url in (None, base.provider_url) else ModelSettings()
        return ModelSettings(
            model=self.model or base.model,
            provider_url=self.provider_url or inherited.provider_url,
            provider_type=self.provider_type or inherited.provider_type,
            provider_key_env=self.provider_key_env or inherited.provider_key_env,
            context_size=self.context_size or inherited.context_size,
            provider_api=self.provider_api or inherited.provider_api,
            reasoning_effort=self.reasoning_effort or inherited.reasoning_effort,
            prompt_profile=self.prompt_profile or base.prompt_profile,
        )


def _read_choice[T: str](env: Mapping[str, str], variable: str, choices: tuple[T, ...]) -> T | None:
    value = env.get(variable, "").strip().lower()
    choice = next((choice for choice in choices if choice == value), None)
    if value and not choice:
        raise YakError(ErrorCode.MISCONFIGURED, f"{variable} is {value!r}; it must be one of {', '.join(choices)}.")
    return choice


class AgentSettings(ModelSettings, frozen=True):
    """What `yakctl add` and `yakctl set` choose. The JSON names are the config file's keys."""

    persona: str | None = None
    backend: BackendName = "copilot"
    agent_command: Annotated[str, Meta(pattern=r"\S", max_length=4096)] | None = None
    """The command line that starts the agent of the `acp` backend. It is split as by a shell, and not expanded."""
    trust: bool = False
    """Start the MCP servers that the repository declares."""
    pull: bool = False
    pass_env: tuple[VariableName, ...] = ()
    """Variables that shells get on top of the allowlist."""
    turn_timeout: Annotated[float, Meta(gt=0, le=604_800)] = 3600
    policy: Policy = "guarded"
    sandbox: bool = False
    session_mode: Literal["single", "context", "daily"] = "single"
    """`daily` is RepoYak's, and is treated as `single`."""
    max_tokens: Annotated[int, Meta(ge=1, le=10**12)] = 50_000_000
    """For one task: every model call's input and output."""
    max_tool_calls: Annotated[int, Meta(ge=0, le=10**9)] = 1000
    checks: tuple[Annotated[str, Meta(pattern=r"\S")], ...] = ()
    """Commands to use in place of the detected ones."""
    check_timeout: Annotated[float, Meta(gt=0, le=86_400)] = 600
    max_repairs: Annotated[int, Meta(ge=0, le=20)] = 2
    check_consumers: bool = True
    """Have the direct consumers checked against each task's change."""
    check_as_consumer: bool = True
    """Run the checks against the changes of the libraries that this repository depends on."""
    consumer_timeout: Annotated[float, Meta(gt=0, le=86_400)] = 1800
    """For the checks of all consumers of one change."""
    worktree: bool = False
    worktree_setup: str | None = None
    requests: Literal["agent", "person"] = "agent"
    """Who handles incoming work requests."""
    product_owner: bool = False
    reserve: tuple[DecisionKind, ...] = ("breaking",)
    """The kinds of decision that a Product Owner leaves to a person, on top of `budget`."""


class HostOptions(Struct, frozen=True, rename="camel"):
    """The flags of `yakd start`."""

    port: int | None = None
    initial_path: str | None = None
    auth: Literal["owner", "token"] = "owner"
    public_url: str | None = None
    model: ModelSettings = ModelSettings()
    idle_timeout: float = 600
    """Seconds until an idle actor sleeps; 0 keeps actors resident."""
    max_awake: int = 8
    hang_timeout: float = 30
    notify_command: str | None = None
    """The shell command that gets each event on stdin."""
    notify_after: float = _NOTIFY_AFTER_SECONDS
    """The running time, in seconds, from which the end of a task is an event."""

    @property
    def requires_token(self) -> bool:
        """Whether every HTTP caller needs the bearer token, the owner included."""
        return self.auth == "token" or bool(self.public_url)


class ActorConfig(Struct, frozen=True):
    """The configuration that an actor gets from its host."""

    agent: str
    workspace: str
    state_directory: str
    """The agent's directory in the host's state directory."""
    settings: AgentSettings
    model: ModelSettings
    """The agent's model settings, with defaults from the host's."""
    persistent: bool = True
    credentials_revision: int = 0
    """Changes when a stored key or the sign-in may have changed, which needs a new runtime."""
    notify_after: float = _NOTIFY_AFTER_SECONDS
    """The host's option of that name."""
