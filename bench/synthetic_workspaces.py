"""Workspaces of any size, filled with installed Python source that is cut into pieces."""

import sysconfig
from itertools import cycle
from pathlib import Path


def generate_source_files(count: int, characters: int) -> dict[str, str]:
    """Return `count` files by path, each with at most `characters` of source."""
    sources = [path for kind in ("purelib", "stdlib") for path in sorted(Path(sysconfig.get_path(kind)).rglob("*.py"))]
    texts = (path.read_text(errors="replace") for path in cycle(sources))
    pieces = (text[offset : offset + characters] for text in texts for offset in range(0, len(text), characters))
    return {f"part{number // 25}/file{number}.py": next(pieces) for number in range(count)}
