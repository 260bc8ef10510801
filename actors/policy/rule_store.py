"""Stores the rules that a person has added to one agent's policy."""

import codecs
import logging
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

import msgspec

from yak.actors.redaction.redactor import MASK_PATTERN, get_redactor
from yak.wire.errors import ErrorCode, YakError
from yak.wire.state.files import create_directory, write_file_atomically

log = logging.getLogger(__name__)

MAX_STORED_RULE_COUNT = 1000
_FILE_NAME = "policy_rules.json"
_FORMAT_VERSION = 1


class _RuleFile(msgspec.Struct):
    version: int
    rules: list[str]


class RuleStore:
    """The rules in `agent_directory`. Nothing is cached, so a change or a repair of the file applies at once.

    Only the actor's event loop writes. A file that cannot be read raises `YakError`, and is never overwritten.
    """

    def __init__(self, agent_directory: Path) -> None:
        self.on_rules_added: Callable[[], object] | None = None
        """Called after new rules are stored."""
        self._path = agent_directory / _FILE_NAME

    def list_rules(self) -> list[str]:
        """Return the rules, oldest first."""
        try:
            content = self._path.read_bytes().removeprefix(codecs.BOM_UTF8)
            rule_file = msgspec.json.decode(content, type=_RuleFile)
        except FileNotFoundError:
            return []
        except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
            raise self._create_read_error(f"{error}. Repair or delete the file") from None
        if rule_file.version > _FORMAT_VERSION:
            raise self._create_read_error("a later release wrote them. Upgrade yakd")
        return rule_file.rules

    def list_rules_or_none(self) -> list[str]:
        """Return the rules. If they cannot be read, log the cause and return none, so that a task asks instead."""
        try:
            return self.list_rules()
        except YakError as error:
            log.warning("%s", error.message)
            return []

    def add_rules(self, rules: Collection[str]) -> list[str]:
        """Store all of `rules` durably or none, and return those that are new."""
        if contains_secret(rules):
            raise YakError(ErrorCode.INVALID_PARAMS, "The rule would contain a secret, so it was not stored.")
        stored_rules = self.list_rules()
        new_rules = [rule for rule in dict.fromkeys(rules) if rule not in stored_rules]
        if new_rules:
            if len(stored_rules) + len(new_rules) > MAX_STORED_RULE_COUNT:
                limit = f"An agent stores at most {MAX_STORED_RULE_COUNT} rules."
                raise YakError(ErrorCode.TOO_LARGE, f"{limit} Remove some with `yakctl policy revoke`.")
            self._write_rules(stored_rules + new_rules)
            if self.on_rules_added:
                self.on_rules_added()
        return new_rules

    def remove_rules(self, rules: Collection[str]) -> None:
        """Remove `rules` durably."""
        self._write_rules([rule for rule in self.list_rules() if rule not in rules])

    def _write_rules(self, rules: list[str]) -> None:
        content = msgspec.json.format(msgspec.json.encode(_RuleFile(_FORMAT_VERSION, rules)))
        try:
            create_directory(self._path.parent)
            write_file_atomically(self._path, content + b"\n")
        except OSError as error:
            raise YakError(ErrorCode.INTERNAL_ERROR, f"{self._path} cannot be written: {error.strerror}.") from None

    def _create_read_error(self, cause: str) -> YakError:
        return YakError(
            ErrorCode.MISCONFIGURED, f"The rules in {self._path} cannot be read: {cause}; until then, none applies."
        )


def contains_secret(rules: Iterable[str]) -> bool:
    """Return whether one of `rules` contains a secret, or the mask of one."""
    return any(MASK_PATTERN.search(get_redactor().redact(rule)) for rule in rules)
