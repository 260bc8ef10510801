"""Finds the ACP adapter of Claude Code or Codex, and installs it into the user's cache on first use."""

import fcntl
import os
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path

lazy from platformdirs import user_cache_path

from yak.wire.backends.programs import AgentProgram, find_executable
from yak.wire.errors import ErrorCode, YakError
from yak.wire.state.package_manifests import is_package_damaged, write_package_manifest
from yak.wire.system.downloads import DownloadError, run_download_command

LOCKS_DIRECTORY = Path(__file__).with_name("locks")
"""For each backend, the manifest and the lock file that fix the version and the hash of every package."""
_NPM_OPTIONS = (
    "--ignore-scripts",
    "--omit=optional",  # the programs that the adapters bundle, 400 MB each
    "--no-audit",
    "--no-fund",
    "--no-update-notifier",
    "--fetch-retry-mintimeout=500",  # by default, npm reports a missing network after more than a minute
    "--fetch-retry-maxtimeout=2000",
)


def get_entry_script(program: AgentProgram, node_modules: Path) -> Path:
    """Return the path of the adapter's entry script under `node_modules`."""
    return node_modules / program.adapter_package / "dist/index.js"


def find_adapter(program: AgentProgram, env: Mapping[str, str]) -> Path | None:
    """Return the adapter's entry script, or None if it needs a download. Raise `YakError` for an invalid variable."""
    if configured_path := env.get(program.adapter_variable):
        script = Path(os.path.expanduser(configured_path)).absolute()
        if not script.is_file():
            message = f"{program.adapter_variable} is {configured_path!r}, which is not a file. Correct or unset it."
            raise YakError(ErrorCode.MISCONFIGURED, message)
        return script
    directory = _get_cache_directory(program)
    script = get_entry_script(program, directory / "node_modules")
    return script if script.is_file() and not is_package_damaged(directory) else None


def locate_npm(program: AgentProgram, env: Mapping[str, str]) -> Path:
    """Return the npm executable that fetches the adapter of `program`. Raise `YakError` if there is none."""
    if npm := find_executable("npm", env):
        return npm
    raise _build_download_error(program, "npm is not on the host's PATH", "Install npm and restart the host")


def ensure_adapter(program: AgentProgram, env: Mapping[str, str], progress: Callable[[str], None]) -> Path:
    """Return the adapter's entry script, after installing it if necessary. Raise `YakError` if that fails.

    An installation blocks for up to minutes, and is announced through `progress`. Of several concurrent callers, one
    installs and the others wait. An interrupted installation is never used.
    """
    if script := find_adapter(program, env):
        return script
    npm = locate_npm(program, env)
    progress(f"Fetching the adapter for {program.title} ({program.adapter_package} {program.adapter_version}, once)")
    directory = _get_cache_directory(program)
    try:
        directory.parent.mkdir(parents=True, exist_ok=True)
        with open(f"{directory}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not find_adapter(program, env):
                _install_adapter(program, npm, env, lock.fileno())
    except DownloadError as error:
        raise _build_download_error(program, str(error), "Check the network and try again") from error
    except OSError as error:
        raise _build_download_error(program, str(error), f"Check {directory.parent} and try again") from error
    return get_entry_script(program, directory / "node_modules")


def _install_adapter(program: AgentProgram, npm: Path, env: Mapping[str, str], lock_descriptor: int) -> None:
    directory = _get_cache_directory(program)
    staging_directory = Path(f"{directory}.partial")
    shutil.rmtree(staging_directory, ignore_errors=True)  # left by an interrupted installation
    try:
        staging_directory.mkdir()
        for source in (LOCKS_DIRECTORY / program.backend).iterdir():
            shutil.copyfile(source, staging_directory / source.name)
        # npm inherits the lock, so that it excludes the next installation even if this process is killed.
        run_download_command([str(npm), "ci", *_NPM_OPTIONS], staging_directory, env, pass_fds=[lock_descriptor])
        if not get_entry_script(program, staging_directory / "node_modules").is_file():
            raise DownloadError("npm installed no entry script")
        write_package_manifest(staging_directory)
        shutil.rmtree(directory, ignore_errors=True)  # a damaged copy
        staging_directory.rename(directory)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def _build_download_error(program: AgentProgram, cause: str, hint: str) -> YakError:
    return YakError(
        ErrorCode.UNAVAILABLE,
        f"The adapter for {program.title} could not be fetched: {cause}. {hint}, or set {program.adapter_variable} "
        f"to dist/index.js in a copy of {program.adapter_package} {program.adapter_version}.",
    )


def _get_cache_directory(program: AgentProgram) -> Path:
    return user_cache_path("yakd") / f"adapter-{program.backend}-{program.adapter_version}"
