"""Classifies a file by its path, so that the ranking can prefer the kind of file that a query is about."""

import re
from enum import IntEnum


class FileKind(IntEnum):
    """The role of a file in its project. The index stores the values."""

    SOURCE = 0
    TEST = 1
    DOCUMENTATION = 2
    CHANGELOG = 3
    EXAMPLE = 4
    DECLARATION = 5
    """Types without an implementation."""
    PROJECT = 6
    """A manifest, task runner file, CI workflow or contributing guide."""
    GENERATED = 7
    ASSET = 8
    """A style sheet, a page template or data."""


_PROSE_SUFFIX = r"\.(?:mdx?|markdown|rst|txt|adoc)"
_PROSE_FILE = re.compile(f"{_PROSE_SUFFIX}$")
_PATTERNS = {
    FileKind.GENERATED: r"""
        \.(?:egg|dist)-info/ | /PKG-INFO$ | /(?:third_party|vendor|_vendor|_*generated_*|__snapshots__)/
        | (?:\.pb\.go|_pb2\.pyi?|\.generated\.\w+|\.(?:svg|drawio|snap|po|lock)|\.min\.\w+|-lock\.\w+|/go\.sum)$
    """,
    FileKind.EXAMPLE: r"^/(?!(?:.*/)?src/)(?:.*/)?(?:_?examples?|demos?|samples?|bench(?:es|marks?)?)/",
    FileKind.TEST: r"""
        /(?:tests?|__tests__|__mocks__|e2e|test_?data|_*fixtures_*|[\w.]+\.Tests?)/ | ^/spec/(?!.*\.md$)
        | (?:/test_[^/]*|/conftest|/tests)\.py$ | [._-](?:tests?|spec)\.(?!md$|rst$|txt$|ya?ml$|json$)\w+$
        | \wTests?\.(?:java|kt|cs|php|swift|scala)$
    """,
    FileKind.CHANGELOG: rf"""(?i:
        /(?:change_?log|changes|history|[\d-]*news|release[_-]?notes)(?:{_PROSE_SUFFIX})?$
        | /(?:releases|release[_-]?notes|changelogs?|changelog\.d|whatsnew|\.changeset)/.*{_PROSE_SUFFIX}$
    )""",
    FileKind.PROJECT: rf"""(?i:
        /(?:contributing|development|developing|hacking)(?:{_PROSE_SUFFIX})?$ | ^/\.github/workflows/
        | ^/(?!docs?/)(?:.*/)?(?:
            pyproject\.toml|setup\.cfg|(?:tox|pytest)\.(?:ini|toml)|noxfile\.py|package\.json|deno\.jsonc?|cargo\.toml|go\.mod
            |pom\.xml|build\.gradle(?:\.kts)?|gemfile|composer\.json|mix\.exs|cmakelists\.txt|meson\.build
            |(?:gnu)?makefile|justfile|rakefile|taskfile\.ya?ml|\.gitlab-ci\.yml
            |\.[\w-]+rc(?:\.\w+)?|[\w-]+\.config\.[cm]?[jt]s|tsconfig\.json|\.pre-commit-config\.yaml|requirements[\w-]*\.txt
        )$
        | ^/setup\.py$ | ^/(?:scripts?/|bin/)?(?:run[_-]?)?(?:tests?|lint|build|check)(?:\.sh)?$
    )""",
    FileKind.DOCUMENTATION: rf"{_PROSE_SUFFIX}$ | ^/docs?/ | /[A-Z]+$",
    FileKind.DECLARATION: r"\.(?:d\.[cm]?ts|pyi)$",
    FileKind.ASSET: r"\.(?:s?css|less|html?|xml|[ct]sv)$",
}
"""The first pattern that matches a path, with a slash before it, gives its kind."""
_COMPILED_PATTERNS = {kind: re.compile(pattern, re.VERBOSE) for kind, pattern in _PATTERNS.items()}


def is_prose_file(path: str) -> bool:
    """Return whether the file at `path` is plain text or has a markup format such as Markdown."""
    return bool(_PROSE_FILE.search(path))


def classify_file(path: str) -> FileKind:
    """Return the kind of the file at the relative `path`."""
    rooted_path = f"/{path}"
    return next((kind for kind, pattern in _COMPILED_PATTERNS.items() if pattern.search(rooted_path)), FileKind.SOURCE)
