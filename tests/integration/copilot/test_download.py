import io
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.support.host import build_isolated_environment, write_files
from yak.actors.backends.copilot.sdk import download
from yak.wire.errors import YakError
from yak.wire.state.package_manifests import MANIFEST_FILE


@pytest.fixture
def env(tmp_path, monkeypatch):
    """Return an environment with an empty cache and no npm on its PATH."""
    monkeypatch.setattr(download, "user_cache_path", lambda name: tmp_path / "cache" / name)
    return build_isolated_environment(tmp_path / "home") | {"PATH": str(tmp_path)}


def install_npm(directory, script):
    """Create a fake `npm` that runs `script`, since a test must not depend on the registry."""
    (directory / "npm").write_text(f"#!/bin/sh\nPATH=/bin:/usr/bin\n{script}\n")
    (directory / "npm").chmod(0o755)


def test_runtime_version_matches_the_installed_sdk():
    assert version("github-copilot-sdk") == download.SDK_VERSION


def test_download_module_does_not_import_the_sdk():
    probe = "import sys, yak.actors.backends.copilot.sdk.download; print('copilot' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True) == "False\n"


def test_configured_runtime_takes_precedence_and_must_exist(env):
    assert download.ensure_runtime(env | {"COPILOT_CLI_PATH": sys.executable}) == Path(sys.executable)
    with pytest.raises(YakError, match="COPILOT_CLI_PATH is '/no/such'"):
        download.ensure_runtime(env | {"COPILOT_CLI_PATH": "/no/such"})


def test_concurrent_callers_download_once_and_a_failure_caches_nothing(env, tmp_path):
    install_npm(tmp_path, "echo broken > part.tgz; echo no network >&2; exit 1")
    with pytest.raises(YakError, match=r"npm failed \(no network\), and .*downloads are disabled.*COPILOT_CLI_PATH"):
        download.ensure_runtime(env)
    assert download.find_cached_runtime(env) is None

    with tarfile.open(tmp_path / "package.tgz", "w:gz") as archive:
        archive.addfile(
            tarfile.TarInfo(f"package/prebuilds/{download.get_platform_name()}/copilot-runtime"), io.BytesIO()
        )
    install_npm(tmp_path, f"echo fetched >> {tmp_path}/calls; cp {tmp_path}/package.tgz .")
    lines = []
    with ThreadPoolExecutor() as threads:
        paths = set(threads.map(lambda _: download.ensure_runtime(env, lines.append), range(4)))
    assert paths == {download.find_cached_runtime(env)}
    assert (tmp_path / "calls").read_text() == "fetched\n"
    assert "Fetching" in lines[0]


def test_download_without_npm_uses_the_sdk(env):
    with pytest.raises(YakError, match=r"npm is not on PATH, and .*automatic downloads are disabled"):
        download.ensure_runtime(env)


@pytest.mark.parametrize(
    "npm_source",
    [
        "#!/bin/sh\necho 'npm error code ETARGET' >&2; exit 1\n",
        "#!/bin/sh\necho truncated > package.tgz\n",
        "#!/bin/sh\nexit 0\n",
        "#!/no/such/node\n",
    ],
    ids=["missing-version", "corrupt-archive", "no-archive", "missing-interpreter"],
)
def test_npm_failure_falls_back_to_the_sdk(env, tmp_path, monkeypatch, npm_source):
    def fetch_with_sdk(_, directory):
        assert not list(directory.iterdir())
        write_files(directory, {f"sdk/prebuilds/{download.get_platform_name()}/copilot-runtime": "from the SDK"})

    monkeypatch.setattr(download, "_fetch_with_sdk", fetch_with_sdk)
    (tmp_path / "npm").write_text(npm_source)
    (tmp_path / "npm").chmod(0o755)
    assert download.ensure_runtime(env).read_text() == "from the SDK"
    assert download.find_cached_runtime(env).read_text() == "from the SDK"


@pytest.mark.parametrize(
    "deleted_patterns",
    [["**/runtime.node"], ["ripgrep/rg"], ["**/runtime.node", MANIFEST_FILE]],
    ids=["library", "search-tool", "library-and-manifest"],
)
def test_partly_deleted_cache_is_fetched_again(env, monkeypatch, deleted_patterns):
    prebuilds = f"prebuilds/{download.get_platform_name()}"
    files = dict.fromkeys([f"{prebuilds}/copilot-runtime", f"{prebuilds}/runtime.node", "ripgrep/rg"], "content")
    monkeypatch.setattr(download, "_fetch_with_sdk", lambda _, directory: write_files(directory / "sdk", files))
    executable = download.ensure_runtime(env)
    assert not download.is_runtime_damaged(executable)
    package_directory = executable.parents[2]
    for pattern in deleted_patterns:
        next(package_directory.glob(pattern)).unlink()
    assert download.find_cached_runtime(env) is None
    assert download.ensure_runtime(env) == download.find_cached_runtime(env) == executable
    assert {name: (package_directory / name).read_text() for name in files} == files
