"""A program that starts a runtime as an actor does, and prints its sign-in and models as a `SignInReport`."""

import asyncio
import sys
import tempfile

from msgspec import json

from yak.actors.backends.copilot.sdk.download import ensure_runtime, find_cached_runtime
from yak.actors.backends.copilot.sdk.sdk_import import import_sdk
from yak.wire.errors import ErrorCode, YakError
from yak.wire.providers.available_models import SignInReport
from yak.wire.providers.model_list import ProviderModel
from yak.wire.settings import ActorConfig, AgentSettings, ModelSettings
lazy from yak.actors.backends.copilot.process import RuntimeProcess
lazy from yak.actors.backends.copilot.sign_in import require_sign_in

_TIMEOUT_SECONDS = 30
_AGENT_PLACEHOLDER = "AGENT"


async def query_runtime(directory: str, *, may_download: bool) -> SignInReport:
    """Return the report of a runtime whose state is in `directory`. Raise `YakError` if it is not signed in."""
    executable = ensure_runtime() if may_download else find_cached_runtime()
    if not executable:
        message = "The sign-in is unknown until the runtime is fetched. Run `yakctl models --setup`, or one task."
        raise YakError(ErrorCode.MISCONFIGURED, message)
    import_sdk()
    config = ActorConfig(_AGENT_PLACEHOLDER, directory, directory, AgentSettings(), ModelSettings())
    runtime = RuntimeProcess(executable, config)
    await runtime.start()
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            status = await runtime.run_monitored(require_sign_in(runtime.client, config.agent))
            models = await runtime.run_monitored(runtime.client.list_models())
    except TimeoutError:
        message = f"GitHub Copilot did not answer within {_TIMEOUT_SECONDS} s. Check the network and the proxy."
        raise YakError(ErrorCode.TIMED_OUT, message) from None
    finally:
        await runtime.stop()
    enabled_models = [
        ProviderModel(model.id, model.capabilities.limits.max_context_window_tokens or None)
        for model in models
        if not (model.policy and model.policy.state == "disabled")
    ]
    return SignInReport(status, enabled_models)


def main() -> None:
    """Print the report. With `--download`, first fetch the runtime if it is missing."""
    try:
        with tempfile.TemporaryDirectory(prefix="yakd-sign-in-") as directory:
            report = asyncio.run(query_runtime(directory, may_download="--download" in sys.argv))
    except YakError as error:
        report = SignInReport(error=error.message)
    sys.stdout.buffer.write(json.encode(report))


if __name__ == "__main__":
    main()
