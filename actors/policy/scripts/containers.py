"""Finds the command that `docker run`, `docker exec` and their Compose forms run in a container."""

from collections.abc import Sequence
from typing import NamedTuple

from yak.actors.policy.allow_list import load_program_specs
from yak.actors.policy.arguments import find_first_operand, get_option_values, has_option

_VALUE_OPTIONS = """
    -v --volume -w --workdir -e --env --env-file -p --publish -u --user --name --network --net --platform --entrypoint
    --mount -m --memory --cpus -l --label --add-host -h --hostname --pull --tmpfs --shm-size --gpus --index --restart
"""
_UNSAFE_OPTIONS = "--privileged --pid --volumes-from --mount --device --cap-add --remove-orphans"


class ContainerCall(NamedTuple):
    """A command that runs in a container."""

    words: list[str]
    """Empty for the image's default command."""
    is_isolated: bool
    """The options give it no privileges and no existing volume."""
    service: str
    """The name of the service or image, if its default command runs."""


def find_container_call(program: str, arguments: Sequence[str]) -> ContainerCall | None:
    """Return the command that the call runs in a local container, or None if it is another kind of call."""
    if program not in ("docker", "podman", "nerdctl"):
        return None
    if arguments[:1] in (["compose"], ["container"]):
        arguments = arguments[1:]
        arguments = arguments[find_first_operand(arguments, load_program_specs()[program].value_options) :]
    if arguments[:1] not in (["run"], ["exec"]):
        return None
    target_index = 1 + find_first_operand(arguments[1:], _VALUE_OPTIONS)
    options = arguments[1:target_index]
    words = [*get_option_values(options, "--entrypoint"), *arguments[target_index + 1 :]]
    volumes = get_option_values(options, "-v --volume")
    has_named_volume = any(not volume.startswith((".", "/")) or ".sock" in volume for volume in volumes)
    is_isolated = not has_named_volume and not has_option(options, _UNSAFE_OPTIONS)
    service = "" if words else "".join(arguments[target_index : target_index + 1])
    return ContainerCall([] if words in (["--help"], ["--version"]) else words, is_isolated, service)
