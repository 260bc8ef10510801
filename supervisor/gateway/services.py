"""The host's components that the gateway depends on."""

from dataclasses import dataclass

from yak.supervisor.change_notifier import ChangeNotifier
from yak.supervisor.control.service import ControlService
from yak.supervisor.processes.caller_origin import OriginResolver
from yak.supervisor.processes.pool import ActorPool
from yak.supervisor.registry.registry import AgentRegistry
from yak.supervisor.router import Router
from yak.wire.settings import HostOptions


@dataclass(frozen=True, kw_only=True)
class GatewayServices:
    """The arguments from which the gateway is constructed. Each handler receives only the ones that it uses."""

    router: Router
    control_service: ControlService
    registry: AgentRegistry
    pool: ActorPool
    change_notifier: ChangeNotifier
    origin_resolver: OriginResolver
    options: HostOptions
    url: str
    """The base URL that clients use, without a trailing slash."""
