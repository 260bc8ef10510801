"""The results of the operations on an agent's policy, and their text for a person."""

from typing import Literal

from msgspec import Struct


class CommandCheck(Struct):
    """What the policy would do with a command."""

    decision: Literal["allow", "ask", "deny"]
    reason: str
    rules: list[str]
    """The rules that would let the command run unasked; empty if it already does, or if no rules can."""

    def format_text(self) -> str:
        """Return the decision, its reason and `rules`."""
        text = f"{self.decision}: {self.reason}"
        if self.rules:
            text += f"\n{format_rules('It would run unasked with', self.rules)}"
        return text


class RuleChange(Struct):
    """The effect of adding or revoking a rule."""

    added: list[str] = []
    revoked: list[str] = []
    warning: str = ""

    def format_text(self) -> str:
        """Return the rules that were added or revoked, and `warning`."""
        text = "That is already stored."
        if self.added:
            text = format_rules("Stored", self.added)
        elif self.revoked:
            text = format_rules("Revoked", self.revoked)
        return f"{text}\n{self.warning}".rstrip("\n")


def format_rules(prefix: str, rules: list[str]) -> str:
    """Return a heading that starts with `prefix`, and one indented line for each of `rules`."""
    noun = "this rule" if len(rules) == 1 else "these rules"
    return "\n  ".join([f"{prefix} {noun}:", *rules])


def format_rule_list(rules: list[str]) -> str:
    """Return one line for each of an agent's stored `rules`, or a hint if there are none."""
    return "\n".join(rules) or "No rule is stored. Answer an approval with `always`, or use `yakctl policy allow`."
