"""Lists the installed dependencies, toolchains and system files outside the workspace that may be read unasked."""

import os
import re
from pathlib import Path

_SYSTEM_PATHS = r"""
    /usr/(?:local/)?(?:include|share|lib|lib32|lib64|libexec|bin|sbin) /(?:lib|lib64|bin|sbin)
    /(?:usr/local|opt/homebrew|home/linuxbrew/\.linuxbrew)/(?:Cellar|opt|include|share|lib|bin) /nix/store
    /usr/local/go
    /Library/(?:Developer/CommandLineTools|Frameworks|Java) /Applications/Xcode[^/]*\.app
    (?:/private)?/etc/(?:[\w-]+-release|debian_version|issue|timezone|shells|mime\.types|protocols|services)
    /proc/(?:cpuinfo|meminfo|version|loadavg|uptime) /sys/fs/cgroup/(?:cpu|memory)\.max
"""
"""Regular expressions for absolute paths. Each covers everything below it."""
_PACKAGE_DIRECTORIES = r"""
    (?:site|dist)-packages lib(?:64)?/(?:python|pypy)\d[\d.]*t? include/python\d[\d.]*t? uv/python uv/archive-v\d+
    node_modules include/node \.bun/install/cache \.yarn/berry/cache
    \.?cargo/(?:registry|git/checkouts|bin) registry/src/[\w.-]+-[0-9a-f]{16} \.?rustup/toolchains lib/rustlib
    pkg/mod
    \.m2/repository \.gradle/(?:caches|wrapper/dists|jdks) \.ivy2/cache [cC]oursier/v1
    lib/ruby \.gem/ruby gems/[\d.]+ \.rvm/(?:gems|rubies)
    \.nuget/packages \.pub-cache/(?:hosted|git) \.hex/packages \.cabal/packages
    \.(?:pyenv|rbenv|nodenv|goenv|nvm)/versions (?:\.asdf|mise)/installs \.sdkman/candidates \.volta/tools
"""
"""Regular expressions for consecutive components anywhere in a path. Each covers everything below it."""
_TOOLCHAIN_MARKERS = {"src": "pkg/tool", "include": "conda-meta", "lib": "jmods"}
"""A directory with a key's name belongs to a toolchain if the value exists beside it: Go, Conda and the JDK."""
_DIRECTORY_VARIABLES = ("GOMODCACHE", "GOROOT", "JAVA_HOME", "GEM_HOME")

_DEPENDENCY_PATH = re.compile(
    f"(?:^(?:{'|'.join(_SYSTEM_PATHS.split())})|/(?:{'|'.join(_PACKAGE_DIRECTORIES.split())}))(?:/|$)"
)


def is_dependency_path(path: Path) -> bool:
    """Return whether the absolute `path`, which has no symlinks, is installed software or describes the system."""
    if _DEPENDENCY_PATH.search(str(path)):
        return True
    for directory in filter(None, map(os.environ.get, _DIRECTORY_VARIABLES)):
        if path.is_relative_to(os.path.realpath(directory)) and not Path.home().is_relative_to(directory):
            return True
    return any(
        directory.name in _TOOLCHAIN_MARKERS and os.path.isdir(directory.parent / _TOOLCHAIN_MARKERS[directory.name])
        for directory in (path, *path.parents)
    )
