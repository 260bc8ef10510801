"""Holds a turn's model request during a provider's outage, so that the runtime never sees the failure."""

from functools import partial

import httpx

from yak.actors.backends.copilot.provider.failures import (
    REJECTION_STATUSES,
    Sender,
    attempt_request,
    describe_rejection,
)
from yak.actors.backends.copilot.provider.stalls import StallMonitor
from yak.actors.backends.copilot.provider.transport import ProviderTransport
from yak.actors.backends.copilot.turn_state import TurnState
from yak.actors.backends.outages import ProviderOutage
from yak.wire.errors import YakError
from yak.wire.providers.provider import Provider


async def send_with_retries(
    request: httpx.Request, *, turn: TurnState, send: Sender, provider: Provider | None
) -> httpx.Response:
    """Return the response to `request`, after any outage. Raise `ConnectionError` once `turn` has ended instead."""

    async def wait_for_provider(outage: ProviderOutage) -> bool:
        await turn.listener.wait_for_provider(outage)
        return True

    probe_sender = partial(_send_probe, provider)
    monitor = StallMonitor(request, turn.listener.report_progress)
    turn.model_requests.append(monitor)
    while True:
        try:
            result = await attempt_request(request, partial(monitor.send_request, send), probe_sender=probe_sender)
        except YakError as error:
            turn.translator.fail_turn(error)
            break
        if isinstance(result, httpx.Response):
            if provider and result.status_code in REJECTION_STATUSES:
                await result.aread()
                turn.translator.rejections[result.status_code] = describe_rejection(result, provider)
            return result
        if turn.translator.is_muted or not await turn.run_request(wait_for_provider(result)):
            break
    await turn.stopped.wait()
    raise ConnectionError("The turn has ended.")


async def _send_probe(provider: Provider | None, request: httpx.Request) -> httpx.Response:
    """Return the closed response, with a body only for an error. The runtime's client may be closed by now."""
    async with httpx.AsyncClient(transport=ProviderTransport(provider), timeout=None) as client:
        response = await client.send(request, stream=True)
        if response.is_error:
            await response.aread()
        await response.aclose()
        return response
