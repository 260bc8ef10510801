"""Times a list of features through every interface of a host."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import click

from bench.bindings import BINDINGS
from bench.clients import A2aClient, Client, Invocation, McpHttpClient, McpStdioClient, YakctlClient
from bench.dashboard import DashboardClient
from bench.results import Measurement
from bench.timing import Operation, measure_median
from tests.support.browser import open_browser
from tests.support.host import HostProcess


class Feature(NamedTuple):
    """A timed operation, with the text that its output must contain."""

    name: str
    prepare: Callable[[Client], Operation | None]
    expected: str
    has_peer: bool = False


def create_feature(name: str, expected: str, invocation: Invocation) -> Feature:
    """Return a feature that needs no set-up before each `invocation`."""
    return Feature(name, lambda client: client.prepare_invocation(invocation), expected)


def measure_features(
    host: HostProcess, features: list[Feature], peers: Sequence[Client] = ()
) -> list[list[Measurement]]:
    """Return the measurements of each feature, beside the client in `peers` that has the same interface."""
    peers_by_name = {peer.name: peer for peer in peers}
    with ExitStack() as exit_stack:
        clients = [A2aClient(exit_stack, binding(host.port)) for binding in BINDINGS]
        clients += [McpHttpClient(exit_stack, host), McpStdioClient(exit_stack, host), YakctlClient(host)]
        clients += [DashboardClient(exit_stack, exit_stack.enter_context(open_browser()), host)]
        return [_measure_feature(feature, clients, peers_by_name) for feature in features]


def merge_sizes(results_by_size: list[list[list[Measurement]]]) -> list[Measurement]:
    """Merge the results of `measure_features`, so that each feature's sizes are adjacent."""
    return [
        measurement
        for feature_results in zip(*results_by_size, strict=True)
        for measurements in feature_results
        for measurement in measurements
    ]


def _measure_feature(feature: Feature, clients: list[Client], peers_by_name: dict[str, Client]) -> list[Measurement]:
    click.echo(f"  {feature.name}", err=True)
    measurements = []
    for client in clients:
        if yakd_value := _time_feature(feature, client):
            peer = peers_by_name.get(client.name) if feature.has_peer else None
            measurements.append(Measurement(feature.name, yakd_value, _time_feature(feature, peer), via=client.name))
    return measurements


def _time_feature(feature: Feature, client: Client | None) -> float | None:
    return client and measure_median(lambda: feature.prepare(client), feature.expected)
