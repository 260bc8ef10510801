"""Finds what JavaScript and TypeScript code imports."""

import re

_IMPORT_SPECIFIER = re.compile(r"""\b(?:from|import|require)[ (]*+["']([^"'\s]++)["']""")


def find_import_specifiers(code: str) -> list[str]:
    """Return the path or the package of each `import` and `require` in `code`."""
    return _IMPORT_SPECIFIER.findall(code)


def get_package_name(specifier: str) -> str:
    """Return the package of a `specifier` such as `@scope/name/file`."""
    return "/".join(specifier.split("/")[: 2 if specifier.startswith("@") else 1])
