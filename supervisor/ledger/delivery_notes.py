"""Tells the initiator of a request where the delivery is, and how to use it before it is released."""

import re
import shlex
from pathlib import Path, PurePosixPath

from yak.supervisor.ledger.ports import DependencyView
from yak.wire.manifests.declarations import Package
from yak.wire.models.dependencies import Ecosystem
from yak.wire.models.work_requests import WorkRequest

_MAX_PACKAGE_COUNT = 3
_PLAIN_WORD = re.compile(r"[\w@.][\w@./~+-]{0,213}")
"""A name or directory from the provider's files is quoted to a model only if it cannot hold a sentence or an option."""
_LINK_COMMANDS: dict[Ecosystem, str] = {
    "python": "`uv add --editable {path}` in a uv project, or else `pip install -e {path}` in its environment",
    "node": "`npm install --no-save {path}` or `pnpm link {path}`, after building it if it has a build step",
    "go": "`go mod edit -replace={name}={path}`, and `go mod tidy` once it is imported",
    "rust": "`cargo add {name} --path {path}`",
}


def format_delivery_note(request: WorkRequest, workspace: Path, graph: DependencyView) -> str:
    """Return the note for the latest delivery of `request`, whose recipient has `workspace`."""
    receipt = request.receipt
    if receipt and receipt.worktree and request.last_writer_id:
        apply_command = f"yakctl worktree apply {receipt.worktree} -a {request.to}"
        sentences = [
            f"The delivery is in the worktree {receipt.worktree} of {request.to}.",
            f"It is in {workspace} only after a person runs `{apply_command}`.",
        ]
    else:
        sentences = [f"The delivery is in the working tree of {request.to}, {workspace}."]
    sentences.append("It is not released: a version installed from a registry does not have it.")
    edges = [edge for edge in graph.get_edges() if (edge.consumer, edge.provider) == (request.initiator, request.to)]
    linked_directories = {(edge.ecosystem, edge.provider_directory) for edge in edges if edge.reference == "path"}
    packages = _select_packages(request, graph, required_names={edge.package for edge in edges})
    for package in packages:
        if (package.ecosystem, package.directory) in linked_directories:
            sentences.append(
                f"{request.initiator} already refers to {package.name} by that path. "
                "Reinstall it only if it was installed as a copy."
            )
        else:
            path = shlex.quote(str(workspace / package.directory))
            command = _LINK_COMMANDS[package.ecosystem].format(name=package.name, path=path)
            sentences.append(f"To use {package.name} now, run {command}.")
    if not packages:
        sentences.append("It declares no package, so put that directory on the search path, such as PYTHONPATH.")
    sentences.append(f"Do not copy its code. A change that uses it can ship only after {request.to} is released.")
    return " ".join(sentences)


def _select_packages(request: WorkRequest, graph: DependencyView, required_names: set[str]) -> list[Package]:
    """Return the recipient's packages that contain a delivered file, those that the initiator requires first."""
    packages = [
        package
        for package in graph.get_packages(request.to)
        if _PLAIN_WORD.fullmatch(package.name) and _PLAIN_WORD.fullmatch(package.directory)
    ]
    initiator_ecosystems = {package.ecosystem for package in graph.get_packages(request.initiator)}
    packages = [package for package in packages if package.ecosystem in initiator_ecosystems] or packages
    directories = {package.directory for package in packages}
    changed_directories = {
        next((str(parent) for parent in PurePosixPath(file.path).parents if str(parent) in directories), None)
        for file in (request.receipt.files if request.receipt else [])
    }
    packages = [package for package in packages if package.directory in changed_directories] or packages
    return sorted(packages, key=lambda package: package.name not in required_names)[:_MAX_PACKAGE_COUNT]
