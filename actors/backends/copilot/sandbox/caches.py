"""Lists the build tools' caches that the runtime's sandbox may let commands write, which it does not report."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

_USER_CACHES = "bazelisk ccache deno electron gh go-build ms-playwright node node-gyp pip pypoetry uv"
_CACHES_BY_DIRECTORY = {
    "~": ".bun/install/cache .bundle/cache .conan2/b .conan2/p .electron-gyp .m2/repository .node-gyp .npm"
    " .nuget/packages .pnpm-store .yarn/berry",
    "~/.cache $XDG_CACHE_HOME": f"{_USER_CACHES} sccache yarn",
    "~/.local/share $XDG_DATA_HOME": "NuGet/v3-cache pnpm/store virtualenv",
    "~/.cargo $CARGO_HOME": "git registry",
    "~/.gradle $GRADLE_USER_HOME": "caches wrapper/dists",
    "~/go $GOPATH": "pkg/mod",
    "$GOCACHE $GOMODCACHE $PIP_CACHE_DIR $UV_CACHE_DIR $YARN_CACHE_FOLDER $YARN_GLOBAL_FOLDER $npm_config_cache": ".",
}
if sys.platform == "darwin":
    _CACHES_BY_DIRECTORY |= {"~/Library/Caches": f"{_USER_CACHES} Mozilla.sccache Yarn", "~/Library": "pnpm/store"}


def list_writable_caches(env: Mapping[str, str]) -> list[Path]:
    """Return the existing caches of a runtime that has the variables `env`, whatever the kind of project. Blocks."""
    caches = []
    for locations, names in _CACHES_BY_DIRECTORY.items():
        for location in locations.split():
            directory = env.get(location[1:], "") if location.startswith("$") else os.path.expanduser(location)
            if os.path.isabs(directory):
                caches += [f"{directory}/{name}" for name in names.split()]
    return list(map(Path, filter(os.path.isdir, caches)))
