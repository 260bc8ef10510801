"""Lists the models that some settings give access to: a provider's, or else the Copilot sign-in's."""

import subprocess
import sys
from collections.abc import Mapping

from msgspec import Struct, json

from yak.wire.errors import ErrorCode, YakError
from yak.wire.models.model_lists import AvailableModel, ModelList
from yak.wire.providers.diagnosis import check_provider
from yak.wire.providers.model_list import ProviderModel, find_model, list_models
from yak.wire.settings import ModelSettings
from yak.wire.system.processes import KEEP_ASSERTIONS_VARIABLES

_PROBE_MODULE = "yak.actors.backends.copilot.sign_in_probe"


class SignInReport(Struct):
    """What the sign-in probe prints."""

    status: str = ""
    models: list[ProviderModel] = []
    error: str | None = None


def list_available_models(settings: ModelSettings, env: Mapping[str, str]) -> ModelList:
    """Return the models of `settings`, with the keys of `env`. Blocks. Raise `YakError` with the cause of a failure.

    The sign-in needs the runtime, which is fetched if it is missing.
    """
    sign_in = None
    if settings.provider_url:
        models = list_models(settings, env)
    else:
        report = _probe_sign_in(env, may_download=True)
        models = report.models
        sign_in = report.status
    current_model = find_model(models, settings.model) if settings.model else None
    return ModelList(
        provider_url=settings.provider_url,
        model=settings.model,
        models=[AvailableModel(model.id, model.context_size, current=model is current_model) for model in models],
        sign_in=sign_in,
    )


def check_model(settings: ModelSettings, env: Mapping[str, str]) -> str:
    """Return a description of the working provider or sign-in, or raise `YakError`. Blocks, and fetches no runtime."""
    if settings.provider_url or settings.provider_type == "azure":
        return check_provider(settings, env)
    report = _probe_sign_in(env, may_download=False)
    if settings.model and report.models and not find_model(report.models, settings.model):
        message = f"The Copilot sign-in does not offer the model {settings.model}. `yakctl models` lists its models."
        raise YakError(ErrorCode.MISCONFIGURED, message)
    return f"Signed in to Copilot ({report.status}); the model is {settings.model or 'the default'}."


def _probe_sign_in(env: Mapping[str, str], *, may_download: bool) -> SignInReport:
    """Ask a new runtime, in a subprocess, so that the caller imports no SDK. The probe has its own timeouts."""
    command = [sys.executable, "-P", "-m", _PROBE_MODULE, *(["--download"] if may_download else [])]
    env = {**env, **KEEP_ASSERTIONS_VARIABLES}
    process = subprocess.run(command, env=env, cwd="/", stdin=subprocess.DEVNULL, capture_output=True)
    if process.returncode:
        cause = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise YakError(ErrorCode.INTERNAL_ERROR, f"The sign-in check exited with {process.returncode}: {cause}")
    report = json.decode(process.stdout, type=SignInReport)
    if report.error:
        raise YakError(ErrorCode.MISCONFIGURED, report.error)
    return report
