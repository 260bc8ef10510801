"""Lists the caches, build output and logs that a command may delete or overwrite unasked, unless Git tracks them."""

import os
import re
from fnmatch import translate
from pathlib import Path

_DIRECTORY_PATTERNS = """
    build _build .build build-* cmake-build-* builddir dist dist-newstyle target out obj bin _site coverage .cache
    __pycache__ *.egg-info *.dist-info .eggs .venv venv .tox .nox htmlcov .hypothesis .benchmarks .pytype .pyre
    .*_cache .ipynb_checkpoints __pypackages__
    node_modules bower_components .next .nuxt .output .svelte-kit .astro .angular .docusaurus .expo .turbo .vite
    .parcel-cache .nyc_output storybook-static playwright-report test-results
    vendor .gradle .kotlin .bloop .metals TestResults CMakeFiles autom4te.cache DerivedData Pods .dart_tool deps
    .stack-work .zig-cache zig-cache zig-out .terraform .jekyll-cache .sass-cache
"""
"""Names of directories whose whole content a tool can produce again."""
_DIRECTORY_MARKERS = ("CACHEDIR.TAG", "pyvenv.cfg")
"""A directory of any name is regenerable if it has one of these files."""
_FILE_PATTERNS = """
    *.pyc *.pyo *.o *.obj *.a *.so *.dylib *.dll *.exe *.class *.beam *.gcda *.gcno *.profraw *.prof *.tsbuildinfo
    *.js.map *.css.map .eslintcache .stylelintcache .phpunit.result.cache CMakeCache.txt compile_commands.json
    .coverage .coverage.* coverage.* cover.out lcov.info junit*.xml
    package-lock.json yarn.lock pnpm-lock.yaml Cargo.lock uv.lock poetry.lock composer.lock Gemfile.lock
    *.log *.log.[0-9] nohup.out *.pid *.tmp *.orig *.rej .DS_Store
"""
_DATABASE_PATTERNS = "*.db *.sqlite *.sqlite3 *.duckdb *.rdb"
"""These are data even at the top level of a build directory."""
_EXECUTABLE_SIGNATURES = (b"\x7fELF", b"\xcf\xfa\xed\xfe")


def _compile_patterns(patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, patterns.split())))


_DIRECTORY = _compile_patterns(_DIRECTORY_PATTERNS)
_FILE = _compile_patterns(_FILE_PATTERNS)
_DATABASE = _compile_patterns(_DATABASE_PATTERNS)


def is_regenerable(path: Path, root: Path) -> bool:
    """Return whether `path`, which is below `root` and need not exist, is or is inside a cache or build output."""
    directory = root
    for name in path.relative_to(root).parts:
        directory /= name
        if _is_regenerable_directory(directory):
            return True
    return not os.path.isdir(path) and (bool(_FILE.match(path.name)) or _is_compiled_program(path))


def _is_regenerable_directory(path: Path) -> bool:
    if not os.path.isdir(path):
        return not os.path.lexists(path) and bool(_DIRECTORY.match(path.name))
    if any(os.path.exists(path / marker) for marker in _DIRECTORY_MARKERS):
        return True
    if not _DIRECTORY.match(path.name):
        return False
    return not any(name == ".git" or _DATABASE.match(name) for name in os.listdir(path))


def _is_compiled_program(path: Path) -> bool:
    if not os.path.isfile(path) or not os.access(path, os.R_OK | os.X_OK):
        return False
    with path.open("rb") as file:
        return file.read(4) in _EXECUTABLE_SIGNATURES
