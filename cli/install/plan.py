"""Plans and applies an install or uninstall, and maintains the manifest that identifies installed files."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from msgspec import DecodeError, Struct, field, json
from platformdirs import user_state_path

from yak.cli.install import claude_hook
from yak.wire.errors import ErrorCode, YakError
from yak.wire.state.files import write_user_file


class FileEdit(Struct, frozen=True):
    """A planned change of one file. A content of None means that the file does not exist."""

    path: Path
    """Has symlinks resolved, so that a symlinked dotfile stays a symlink."""
    old_content: bytes | None
    new_content: bytes | None
    preview: str = ""
    """Describes what is added or removed. It never quotes the user's settings, which may contain secrets."""

    @property
    def action(self) -> str:
        """One of `create`, `delete` and `change`."""
        if self.old_content is None:
            return "create"
        return "delete" if self.new_content is None else "change"

    @property
    def adds_content(self) -> bool:
        """Whether the edit creates the file or makes it longer."""
        return self.old_content is None or len(self.new_content or b"") > len(self.old_content)


class _InstalledFile(Struct):
    digests: set[str] = set()
    runtimes: set[str] = set()


class _InstallManifest(Struct):
    files: dict[str, _InstalledFile] = {}
    hooks: dict[str, claude_hook.InstalledHook] = {}
    created_directories: set[str] = field(default_factory=set, name="folders")


class InstallPlan:
    """Collects the edits for `runtime`. Nothing is written until `apply`.

    Every method raises `YakError` if a file that it needs is unreadable, read-only or invalid.
    """

    def __init__(self, runtime: str) -> None:
        self.edits: list[FileEdit] = []
        self.skip_reasons: dict[str, str] = {}
        """The reason for each path that is left unchanged."""
        self._runtime = runtime
        self._manifest_path = _resolve_symlinks(user_state_path("yakd") / "installed.json")
        self._manifest_content = _read_content(self._manifest_path)
        try:
            self._manifest = json.decode(self._manifest_content or b"{}", type=_InstallManifest)
        except (DecodeError, UnicodeDecodeError) as error:
            hint = "Remove it, and by hand whatever was installed."
            raise YakError(ErrorCode.MISCONFIGURED, f"{self._manifest_path} is damaged ({error}). {hint}") from None

    def write_file(self, path: Path, text: str) -> None:
        """Plan to write `text` to `path`, unless the user has edited it.

        Raise `YakError` if `path` has other content that no install wrote.
        """
        path = _resolve_symlinks(path)
        old_content = _read_content(path)
        old_digest = None if old_content is None else _compute_digest(old_content)
        new_digest = _compute_digest(text.encode())
        if old_digest and str(path) not in self._manifest.files:
            if old_digest != new_digest:
                raise YakError(ErrorCode.CONFLICT, f"{path} exists, and yakctl did not write it. Move it away first.")
            return
        installed_file = self._manifest.files.setdefault(str(path), _InstalledFile())
        installed_file.runtimes.add(self._runtime)
        if old_digest and old_digest not in installed_file.digests:
            self.skip_reasons[str(path)] = "it has your edits"
        elif old_digest != new_digest:
            installed_file.digests.add(new_digest)
            self._add_edit(FileEdit(path, old_content=old_content, new_content=text.encode(), preview=text))

    def delete_file(self, path: Path) -> None:
        """Plan to delete `path`, unless another runtime uses it or no install wrote its current content."""
        path = _resolve_symlinks(path)
        content = _read_content(path)
        installed_file = self._manifest.files.get(str(path), _InstalledFile())
        installed_file.runtimes.discard(self._runtime)
        if content is None:
            self._manifest.files.pop(str(path), None)
        elif installed_file.runtimes:
            self.skip_reasons[str(path)] = f"it is installed for {', '.join(sorted(installed_file.runtimes))}"
        elif _compute_digest(content) in installed_file.digests:
            del self._manifest.files[str(path)]
            self._add_edit(FileEdit(path, old_content=content, new_content=None))
        else:
            self.skip_reasons[str(path)] = "it has your edits" if installed_file.digests else "yakctl did not write it"

    def set_hook(self, path: Path, command: str | None) -> None:
        """Plan to make `command` the installed hook in the settings file `path`, or to remove the hook if None."""
        manifest_key = str(path)  # unresolved, because the file may become a symlink later
        path = _resolve_symlinks(path)
        old_content = _read_content(path)
        content = old_content
        preview_lines = []
        try:
            if installed_hook := self._manifest.hooks.get(manifest_key):
                content = claude_hook.remove_hook(old_content, installed_hook)
                if content is None and old_content and os.path.islink(manifest_key):
                    content = b"{}\n"  # deleting the target would leave a dangling symlink
                if content != old_content:
                    if installed_hook.command == command:
                        return
                    preview_lines.append(f"Remove the SessionStart hook: {installed_hook.command}")
            if claude_hook.has_inbox_hook(content):
                self.skip_reasons[str(path)] = "it has an inbox hook that you wrote or edited"
            else:
                self._manifest.hooks.pop(manifest_key, None)
                if command:
                    content, self._manifest.hooks[manifest_key] = claude_hook.add_hook(content, command)
                    preview_lines.append(f"Add a SessionStart hook: {command}")
        except ValueError as error:
            raise YakError(ErrorCode.MISCONFIGURED, f"{path} cannot be used: {error}. Nothing was written.") from None
        if content != old_content:
            preview = "\n".join(preview_lines)
            self._add_edit(FileEdit(path, old_content=old_content, new_content=content, preview=preview))

    def apply(self) -> None:
        """Write the edits and the manifest. Raise `YakError`, and write nothing, if a file changed since planning."""
        expected_contents = [(edit.path, edit.old_content) for edit in self.edits]
        expected_contents.append((self._manifest_path, self._manifest_content))
        for path, expected_content in expected_contents:
            if _read_content(path) != expected_content:
                raise YakError(ErrorCode.CONFLICT, f"{path} has changed meanwhile. Nothing was written; try again.")
        for path, _ in expected_contents:
            self._manifest.created_directories |= {str(parent) for parent in path.parents if not parent.exists()}
        # Record a file before creating it and unrecord it after deleting it, so that a crash leaves none unrecorded.
        if any(edit.adds_content for edit in self.edits):
            self._save_manifest()
        for edit in self.edits:
            _write_or_delete(edit.path, edit.new_content)
            self._remove_empty_parents(edit.path)
        self._save_manifest()

    def _save_manifest(self) -> None:
        if self._manifest.files or self._manifest.hooks:
            _write_or_delete(self._manifest_path, json.encode(self._manifest))
        else:
            _write_or_delete(self._manifest_path, None)
            self._remove_empty_parents(self._manifest_path)

    def _remove_empty_parents(self, path: Path) -> None:
        """Remove the empty parent directories of `path` that an install created."""
        with suppress(OSError):  # the directory is not empty
            for directory in path.parents:
                if str(directory) not in self._manifest.created_directories:
                    break
                directory.rmdir()
                self._manifest.created_directories.remove(str(directory))

    def _add_edit(self, edit: FileEdit) -> None:
        _require_writable(next(directory for directory in edit.path.parents if directory.exists()))
        if edit.old_content is not None:
            _require_writable(edit.path)
        self.edits.append(edit)


def _require_writable(path: Path) -> None:
    if not os.access(path, os.W_OK):
        raise YakError(ErrorCode.FORBIDDEN, f"{path} is read-only. Nothing was written.")


def _resolve_symlinks(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _read_content(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise YakError(
            ErrorCode.MISCONFIGURED, f"{path} cannot be read: {error.strerror}. Nothing was written."
        ) from None


def _write_or_delete(path: Path, content: bytes | None) -> None:
    """Replace the content of `path` and preserve its mode, or delete it if `content` is None."""
    if content is None:
        path.unlink(missing_ok=True)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    write_user_file(path, content)


def _compute_digest(content: bytes) -> str:
    """Hash `content` without its BOM and line endings, which a checkout of dotfiles may change."""
    return hashlib.sha256(b"\n".join(content.removeprefix(b"\xef\xbb\xbf").splitlines())).hexdigest()
