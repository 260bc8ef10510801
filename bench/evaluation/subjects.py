"""What the two subjects share: the model's settings, the outcome of a task, and the person's answers."""

import os
import time

from msgspec import Struct, field

DENIAL_REASON = "That is not part of the task. Work inside the repository, without it."
QUESTION_ANSWER = "Yes, go ahead as you think best."


class ModelOptions(Struct, frozen=True):
    """How a subject reaches the model. Raise `ValueError` if a key is needed and missing."""

    provider_url: str
    model: str
    provider_type: str = "openai"
    provider_key_env: str | None = None
    prompt_profile: str | None = None

    def __post_init__(self) -> None:
        if self.provider_key_env and not self.key:
            raise ValueError(f"--provider-key-env names {self.provider_key_env}, which is not set.")
        if self.provider_type == "azure" and not self.key:
            raise ValueError("--provider-type azure needs --provider-key-env: the runtime would look for a key itself.")

    @property
    def key(self) -> str:
        """The provider's key; empty if there is none."""
        return os.environ.get(self.provider_key_env or "", "").strip()


class Outcome(Struct):
    """What a subject did with a task. Create it when the prompt is submitted. Times are those of `time.monotonic`."""

    start_time: float = field(default_factory=time.monotonic)
    end_time: float = 0
    state: str = "timeout"
    """`completed`, `failed`, `blocked` (on a decision of the owner) or `timeout`."""
    answer: str = ""
    error: str = ""
    verdict: str | None = None
    repair_count: int = 0
    approved: list[str] = []
    denied: list[str] = []
    request_count: int = 0
