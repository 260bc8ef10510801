"""Chooses the GitHub token that the runtime gets, and explains a failed sign-in."""

import os
from collections.abc import Mapping
from typing import NamedTuple

from copilot import CopilotClient

from yak.wire.errors import ErrorCode, NoModelError
from yak.wire.providers.credentials import COPILOT_CREDENTIAL, find_stored_key
from yak.wire.providers.github_tokens import CLASSIC_TOKEN_PREFIX, TOKEN_HINT, TOKEN_VARIABLE

_SHARED_TOKEN_VARIABLES = ("GH_TOKEN", "GITHUB_TOKEN")


class GitHubToken(NamedTuple):
    """A token, and where it comes from."""

    source: str
    value: str
    overrides_login: bool
    """False for a variable that other tools use too, whose token applies only if there is no login."""


def select_token(env: Mapping[str, str], *, includes_stored_token: bool = True) -> GitHubToken | None:
    """Return the token of `TOKEN_VARIABLE`, else the stored one, else a shared variable's, else None."""
    if value := env.get(TOKEN_VARIABLE, "").strip():
        return GitHubToken(TOKEN_VARIABLE, value, overrides_login=True)
    if includes_stored_token and (stored_value := find_stored_key(COPILOT_CREDENTIAL, env)):
        return GitHubToken("the stored keys", stored_value, overrides_login=True)
    values = {name: env.get(name, "").strip() for name in _SHARED_TOKEN_VARIABLES}
    tokens = [GitHubToken(name, value, overrides_login=False) for name, value in values.items() if value]
    return min(tokens, key=lambda token: token.value.startswith(CLASSIC_TOKEN_PREFIX), default=None)


def describe_sign_in_failure(status_message: str | None, env: Mapping[str, str]) -> str:
    """Return the runtime's `status_message`, followed by what in `env` explains it."""
    status = " ".join((status_message or "").split()).rstrip(".") or "Not authenticated"
    sentences = [f"The Copilot runtime reports: {status}."]
    token = select_token(env)
    if env.get("COPILOT_OFFLINE", "").lower() == "true":
        sentences.append("COPILOT_OFFLINE turns the sign-in off.")
    elif token:
        is_classic = token.value.startswith(CLASSIC_TOKEN_PREFIX)
        outcome = "is a classic one" if is_classic else "was not accepted"
        sentences.append(f"The token in {token.source} {outcome}. {TOKEN_HINT}")
    message = " ".join(sentences)
    return message.replace(token.value, "***") if token else message


async def require_sign_in(client: CopilotClient, agent: str) -> str:
    """Return the runtime's description of its sign-in. Raise `NoModelError` if it has none."""
    status = await client.get_auth_status()
    if status.isAuthenticated:
        return status.statusMessage or status.login or "signed in"
    raise NoModelError(
        ErrorCode.MISCONFIGURED,
        f"{NoModelError.SETUP_PREFIX} {describe_sign_in_failure(status.statusMessage, os.environ)} "
        f"{NoModelError.SETUP_HINT}, or name a provider: "
        f"`yakctl set {agent} --provider-url URL --model NAME`.",
    )
