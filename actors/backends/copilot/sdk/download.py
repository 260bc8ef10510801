"""Finds the Copilot runtime's executable, and downloads it on first use. Must be importable without the SDK."""

import fcntl
import os
import platform
import shutil
import sys
import tarfile
import zlib
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from platformdirs import user_cache_path

from yak.wire.errors import ErrorCode, NoModelError, YakError
from yak.wire.state.package_manifests import MANIFEST_FILE, is_package_damaged, write_package_manifest
from yak.wire.system.downloads import DownloadError, run_download_command

SDK_VERSION = "1.0.28"
"""The version that `pyproject.toml` pins. The matching runtime has the same version number."""
_EXECUTABLE_NAME = "copilot-runtime"
_LIBRARY_NAME = "runtime.node"
_DOWNLOAD_HINT = "Check the network and try again, or set COPILOT_CLI_PATH to a copy of the runtime."


def find_cached_runtime(env: Mapping[str, str] = os.environ) -> Path | None:
    """Return the runtime's path, or None if it needs a download. Raise `YakError` for an invalid `COPILOT_CLI_PATH`."""
    if configured_path := env.get("COPILOT_CLI_PATH"):
        if executable := shutil.which(os.path.expanduser(configured_path), path=env.get("PATH")):
            return Path(executable).absolute()
        raise YakError(
            ErrorCode.MISCONFIGURED,
            f"COPILOT_CLI_PATH is {configured_path!r}, which is not an executable file. Correct or unset it.",
        )
    return _find_executable(_get_cache_directory())


def ensure_runtime(env: Mapping[str, str] = os.environ, progress: Callable[[str], None] = lambda _: None) -> Path:
    """Return the runtime's path, after downloading it if necessary. Raise `NoModelError` if the download fails.

    A download blocks for up to minutes, and is announced through `progress`. Of several concurrent callers, one
    downloads and the others wait.
    """
    if executable := find_cached_runtime(env):
        return executable
    progress("Fetching the Copilot runtime (about 160 MB, once)")
    cache_directory = _get_cache_directory()
    try:
        cache_directory.parent.mkdir(parents=True, exist_ok=True)
        with open(cache_directory.parent / "fetch.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            return _find_executable(cache_directory) or _download_runtime(cache_directory, env, progress)
    except OSError as error:
        raise _build_download_error(str(error)) from error


def is_runtime_damaged(executable: Path) -> bool:
    """Return whether `executable`, or another file of the package that yakd has downloaded with it, is gone."""
    return not executable.is_file() or is_package_damaged(executable.parent.parent.parent)


def _get_cache_directory() -> Path:
    return user_cache_path("yakd") / f"runtime-{SDK_VERSION}-{get_platform_name()}"


def get_platform_name() -> str:
    """Return the operating system and architecture as npm names them, such as `linux-x64`."""
    is_musl = sys.platform == "linux" and platform.libc_ver()[0] != "glibc"
    machine = {"x86_64": "x64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
    return f"{'linuxmusl' if is_musl else sys.platform}-{machine}"


def _find_executable(package_directory: Path) -> Path | None:
    executable = package_directory / "prebuilds" / get_platform_name() / _EXECUTABLE_NAME
    if is_runtime_damaged(executable):
        return None
    has_manifest = (package_directory / MANIFEST_FILE).exists()  # a cleaner may delete that too
    return executable if has_manifest or executable.with_name(_LIBRARY_NAME).is_file() else None


def _download_runtime(cache_directory: Path, env: Mapping[str, str], progress: Callable[[str], None]) -> Path:
    """Install the runtime from npm or else with the SDK. If both fail, raise `NoModelError` with both causes."""
    npm_failure = "npm is not on PATH"
    if npm := shutil.which("npm", path=env.get("PATH")):
        try:
            return _install_runtime(cache_directory, partial(_fetch_with_npm, npm, env))
        except DownloadError as error:
            npm_failure = f"npm failed ({error})"
            progress("npm did not supply the runtime; fetching it from GitHub")
    try:
        return _install_runtime(cache_directory, partial(_fetch_with_sdk, env))
    except DownloadError as error:
        raise _build_download_error(f"{npm_failure}, and the download from GitHub failed ({error})") from error


def _install_runtime(cache_directory: Path, fetch_package: Callable[[Path], None]) -> Path:
    """Call `fetch_package` with an empty directory, and move the package to `cache_directory`, or raise."""
    temporary_directory = cache_directory.with_name("draft")
    shutil.rmtree(temporary_directory, ignore_errors=True)  # left by an interrupted download
    temporary_directory.mkdir()
    try:
        try:
            fetch_package(temporary_directory)
        except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
            raise DownloadError(" ".join(str(error).split())) from error
        executable = next(temporary_directory.rglob(f"prebuilds/{get_platform_name()}/{_EXECUTABLE_NAME}"), None)
        if not executable:
            raise DownloadError(f"the package contains no {_EXECUTABLE_NAME}")
        executable.chmod(0o755)
        package_directory = executable.parents[2]
        relative_path = executable.relative_to(package_directory)
        write_package_manifest(package_directory)
        shutil.rmtree(cache_directory, ignore_errors=True)  # a damaged copy
        package_directory.rename(cache_directory)
        return cache_directory / relative_path
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


def _fetch_with_npm(npm: str, env: Mapping[str, str], directory: Path) -> None:
    package = f"@github/copilot-sdk-{get_platform_name()}@{SDK_VERSION}"
    run_download_command([npm, "pack", "--ignore-scripts", package], directory, env)
    for archive_path in directory.glob("*.tgz"):
        with tarfile.open(archive_path) as tar_file:
            tar_file.extractall(directory, filter="data")


def _fetch_with_sdk(env: Mapping[str, str], directory: Path) -> None:
    script = "from yak.actors.backends.copilot.sdk.sdk_compat import download_runtime; download_runtime()"
    run_download_command(
        [sys.executable, "-P", "-c", script], directory, {**env, "COPILOT_CLI_EXTRACT_DIR": str(directory)}
    )


def _build_download_error(cause: str) -> YakError:
    return NoModelError(
        ErrorCode.UNAVAILABLE, f"The Copilot runtime could not be fetched: {cause.rstrip('.')}. {_DOWNLOAD_HINT}"
    )
