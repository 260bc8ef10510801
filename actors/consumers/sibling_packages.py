"""Finds the packages of a library's repository that a consumer uses through its direct dependencies. It blocks."""

from collections.abc import Callable

from msgspec.structs import replace

from yak.actors.consumers.substitution import SubstitutionContext
from yak.wire.manifests.declarations import Requirement
from yak.wire.manifests.scan import scan_workspace
from yak.wire.models.dependencies import DependencyEdge


def add_sibling_edges(
    context: SubstitutionContext, requirement_filter: Callable[[Requirement], bool] | None = None
) -> SubstitutionContext:
    """Return `context` with an edge to each sibling package that its edges require, before the edge that requires it.

    Only the requirements between siblings that `requirement_filter` accepts are followed.
    """
    manifests = scan_workspace(context.library_root)
    ecosystem = context.edges[0].ecosystem
    directories = {
        package.name: package.directory for package in reversed(manifests.packages) if package.ecosystem == ecosystem
    }
    requirements = [item for item in manifests.requirements if item.ecosystem == ecosystem and item.name in directories]
    requirements = list(filter(requirement_filter, requirements))
    visited_edges = set()
    edges = []

    def add_edge(edge: DependencyEdge) -> None:
        if edge in visited_edges:
            return
        visited_edges.add(edge)
        for name in (item.name for item in requirements if item.directory == edge.provider_directory):
            if name != edge.package:
                add_edge(replace(edge, package=name, alias="", provider_directory=directories[name]))
        edges.append(edge)

    for edge in context.edges:
        add_edge(edge)
    return replace(context, edges=edges)
