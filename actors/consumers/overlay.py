"""Applies the substitutions of all the ecosystems through which a consumer uses one library."""

import asyncio
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from yak.actors.consumers.file_access import is_any_file_read, mark_files_unread
from yak.actors.consumers.generated_sources import GeneratedSources
from yak.actors.consumers.registry import SUBSTITUTERS
from yak.actors.consumers.substitution import NotLoadedError, Substitution, SubstitutionContext, SubstitutionError
from yak.wire.manifests.scan import scan_workspace
from yak.wire.models.dependencies import DependencyEdge


class LibraryOverlay:
    """The substitutions of one version of a library. They apply to commands that have `variables`."""

    def __init__(self, generated_sources: GeneratedSources) -> None:
        self.variables: dict[str, str] = {}
        self._generated_sources = generated_sources
        self._substitutions: list[Substitution] = []
        self._unread_files: list[Path] | None = None
        """The library's files, if no manifest says how the consumer uses it."""

    @classmethod
    async def apply_substitutions(cls, context: SubstitutionContext) -> Self:
        """Substitute the library for `context.edges`, which may be of any ecosystem. Raise `SubstitutionError`."""
        overlay = cls(await asyncio.to_thread(GeneratedSources, context.library_root))
        declared_edges = [edge for edge in context.edges if edge.ecosystem]
        edges = declared_edges or await asyncio.to_thread(_infer_edges, context)
        for ecosystem in dict.fromkeys(edge.ecosystem for edge in edges if edge.ecosystem):
            if ecosystem not in SUBSTITUTERS:
                raise SubstitutionError(f"A {ecosystem} library cannot be substituted.")
            scratch_directory = context.scratch_directory / ecosystem
            scratch_directory.mkdir(parents=True)
            substitution = await SUBSTITUTERS[ecosystem](
                replace(
                    context,
                    edges=[edge for edge in edges if edge.ecosystem == ecosystem],
                    scratch_directory=scratch_directory,
                    variables=context.variables | overlay.variables,
                )
            )
            overlay._substitutions.append(substitution)
            overlay.variables |= substitution.variables
        if not declared_edges:
            overlay._unread_files = await asyncio.to_thread(mark_files_unread, context.library_root)
        await asyncio.to_thread(overlay._generated_sources.mark_unread)
        return overlay

    async def describe_missing_evidence(self) -> str:
        """Return why the commands so far may not have used this version; empty if they did."""
        if self._unread_files is not None and not await asyncio.to_thread(is_any_file_read, self._unread_files):
            return "No check read a file of the changed library."
        reasons = []
        for substitution in self._substitutions:
            try:
                await substitution.require_loaded()
            except SubstitutionError as error:
                if self._unread_files is None or not isinstance(error, NotLoadedError):
                    reasons.append(str(error))
        return " ".join(reasons) or await asyncio.to_thread(self._generated_sources.describe_stale_reads)

    def explain_failure(self, output: str) -> str:
        """Return why the failure in `output` is an artefact of a substitution; empty if that is unknown. Blocks."""
        explanations = [substitution.explain_failure(output) for substitution in self._substitutions]
        return " ".join(filter(None, [*explanations, self._generated_sources.explain_failure(output)]))


def _infer_edges(context: SubstitutionContext) -> list[DependencyEdge]:
    """Return an edge to each package of the library that the consumer could load without declaring it. Blocks."""
    template = context.edges[0]
    edges = [
        replace(template, ecosystem=package.ecosystem, package=package.name, provider_directory=package.directory)
        for package in scan_workspace(context.library_root).packages
        if package.ecosystem == "python"
        or (package.ecosystem == "node" and (context.consumer_root / "node_modules" / package.name).exists())
    ]
    if not any(edge.ecosystem == "python" for edge in edges):
        edges.append(replace(template, ecosystem="python"))  # Python modules need no manifest
    return edges
