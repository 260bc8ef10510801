"""Builds the redactor of one job with few Git processes."""

from pathlib import Path

from yak.actors.changes.diffs.commit_secrets import list_secret_paths
from yak.actors.redaction.extraction import extract_git_secrets
from yak.actors.redaction.history import has_credential_history
from yak.actors.redaction.redactor import Redactor, get_redactor
from yak.actors.redaction.sources import SecretSource
from yak.wire.system.git_settings import GitSetting


class JobRedactor:
    """Masks what the actor of `workspace` would mask. Methods block."""

    def __init__(self, workspace: Path, settings: list[GitSetting]) -> None:
        self._workspace = workspace
        self._redactor = Redactor(workspace)
        self.redactors = (self._redactor, get_redactor())
        """That of the workspace's secrets, and that of the host's stored keys."""
        self._redactor.add_secrets(secret for _, key, value in settings for secret in extract_git_secrets(key, value))
        if SecretSource(workspace).has_secret_files() or has_credential_history(workspace, workspace / ".git"):
            self._redactor.refresh()

    def load_secrets(self, tree: Path) -> None:
        """Read the credential files that a script has left in `tree`."""
        if SecretSource(tree).has_secret_files():
            self._redactor.refresh(tree)

    def list_secret_paths(self, commit: str) -> list[str]:
        """Return the files to which `commit` adds one of the workspace's secrets or of the host's stored keys."""
        return list_secret_paths(self._workspace, [commit], self.redactors)

    def redact_data[T](self, data: T) -> T:
        """Return a copy of `data` without the workspace's secrets and the host's stored keys."""
        return get_redactor().redact_data(self._redactor.redact_data(data))
