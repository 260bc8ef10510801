"""Flattens a shell command into the steps that it would take, without running anything."""

import glob
import os
import re

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from yak.actors.policy.arguments import UNKNOWN, CommandParseError
from yak.actors.policy.shell.calls import CallExpander
from yak.actors.policy.shell.state import ParserState
from yak.actors.policy.shell.substitutions import evaluate_substitution
from yak.actors.policy.shell_steps import ControlFlow, Redirect, Step

_BASH = Language(tree_sitter_bash.language())
_SUBSTITUTION = re.compile(r"\\.|\$\(([^()]*)\)|`([^`]*)`|(\$\((?!\()|`)", re.DOTALL)
_HEREDOC_THEN_REDIRECTS = re.compile(r"""(<<-? ?['"]?\w++['"]?)((?: ++\d?>>?&? ?[\w./-]++)++)""")
_BRACES = re.compile(r"\{([^{},]*+,[^{}]*+)\}")
_SUFFIX_REMOVAL = re.compile(r"(\w+)%([\w.*-]+)")
_SUBSHELL_NODE_TYPES = ("subshell", "command_substitution", "process_substitution")
_CONTROL_FLOWS = {
    **dict.fromkeys(("if_statement", "case_statement", "function_definition"), ControlFlow.CONDITIONAL),
    **dict.fromkeys(("for_statement", "c_style_for_statement", "while_statement"), ControlFlow.REPEATED),
}
_CONDITION = re.compile(r"(?:!|\[\[?|test|grep|which|command)\s")
"""Matches a command that is run for its exit code."""


def parse_shell_command(command: str, state: ParserState | None = None) -> list[Step]:
    """Return the steps of `command`. Raise `CommandParseError` if its text does not determine them."""
    state = state or ParserState()
    _ScriptVisitor(state).add_script(command)
    return state.steps


def _parse_tree(text: str) -> Node:
    if re.search(r"\{[0-9.]*+[^\x00-\xff]", text):  # the grammar hands this character to C's `isdigit`, and can crash
        raise CommandParseError
    return Parser(_BASH).parse(text.encode(errors="replace") + b"\n").root_node


def _get_text(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def _quotes_wildcards(pieces: list[Node]) -> bool:
    """Return whether the word that consists of `pieces` has wildcards in its text, and all of them are quoted."""
    unquoted_texts = (_get_text(piece) for piece in pieces if piece.type not in ("string", "raw_string"))
    has_unquoted = any(glob.has_magic(re.sub(r"\\.", "", text)) for text in unquoted_texts)
    return not has_unquoted and any(glob.has_magic(_get_text(piece)) for piece in pieces)


def _remove_suffix(value: str, suffix: str) -> str:
    """Return `${NAME%suffix}`. If `value` is a glob, as in a loop, return a word that covers each of its matches."""
    if suffix == ".*" and (match := re.search(r"\.\w+$", value)):
        suffix = match[0]
    if glob.has_magic(suffix) or UNKNOWN in value:
        return UNKNOWN
    if not glob.has_magic(value):
        return value.removesuffix(suffix)
    return value.removesuffix(suffix) + UNKNOWN if value.endswith(("*", suffix)) else UNKNOWN


def _get_control_flow(operand: Node) -> ControlFlow:
    """Return whether `operand` of a list or a pipeline runs only under a condition."""
    operator = operand.prev_sibling
    if operator is None or operator.type not in ("&&", "||"):
        return ControlFlow.SEQUENTIAL
    condition = operator.prev_sibling
    if condition and condition.type == "list":
        condition = condition.children[-1]
    if operator.type == "||" or _CONDITION.match(_get_text(condition)):
        return ControlFlow.CONDITIONAL
    return ControlFlow.SEQUENTIAL


class _ScriptVisitor:
    """Walks Bash syntax trees, expands their words, and adds their steps to `state`."""

    def __init__(self, state: ParserState) -> None:
        self._state = state
        self._calls = CallExpander(state, self.add_script)

    def add_script(self, text: str) -> None:
        self._state.count_word(len(text))
        if "\0" in text or re.search(r"[^\s\\]\\\n\S", text):  # the parser would split the word
            raise CommandParseError
        root = _parse_tree(text)
        if root.has_error:  # the grammar knows `2>&1 <<EOF | tail`, but not `<<EOF 2>&1 | tail`
            root = _parse_tree(_HEREDOC_THEN_REDIRECTS.sub(r"\2 \1", text))
        if root.has_error:
            raise CommandParseError
        self._visit_node(root)

    def _visit_node(self, node: Node, outer_redirects: tuple[Node, ...] = ()) -> None:
        """Add the steps of `node`.

        The parser attaches `outer_redirects` to a whole list, whereas the shell applies them to its last command.
        """
        children = node.named_children
        with self._state.enter_level(is_subshell=node.type in _SUBSHELL_NODE_TYPES):
            match node.type:
                case "redirected_statement" if body := node.child_by_field_name("body"):
                    self._visit_node(body, (*(child for child in children if child != body), *outer_redirects))
                case "list" | "pipeline" | "negated_command":
                    for child in children:
                        with (
                            self._state.enter_level(is_subshell=node.type == "pipeline"),
                            self._state.enter_control_flow(_get_control_flow(child)),
                            self._state.enter_input(has_input=_get_text(child.prev_sibling) in ("|", "|&")),
                        ):
                            self._visit_node(child, outer_redirects if child == children[-1] else ())
                case "command":
                    self._visit_command([*children, *outer_redirects])
                case _:
                    with self._state.enter_control_flow(ControlFlow.REPEATED):
                        self._visit_command(list(outer_redirects))
                    with self._state.enter_control_flow(_CONTROL_FLOWS.get(node.type, ControlFlow.SEQUENTIAL)):
                        self._visit_other_node(node)

    def _visit_other_node(self, node: Node) -> None:
        match node.type:
            case "file_redirect" | "heredoc_redirect" | "herestring_redirect":
                self._visit_command([node])
            case "variable_assignment":
                value = node.child_by_field_name("value")
                name = _get_text(node.child_by_field_name("name"))
                self._state.assign_variable(name, " ".join(self._expand_words(value)) if value else "")
            case "for_statement":
                items = [word for item in node.children_by_field_name("value") for word in self._expand_words(item)]
                for item in items or [UNKNOWN]:
                    self._state.assign_variable(_get_text(node.child_by_field_name("variable")), item)
                    self._visit_node(node.named_children[-1])
            case "function_definition":
                self._state.function_names.add(_get_text(node.child_by_field_name("name")).casefold())
                self._state.clear_positional_values()
                for child in node.named_children:
                    self._visit_node(child)
            case "word" | "regex" | "extglob_pattern":
                self._visit_unparsed_substitutions(_get_text(node))
            case _:
                for child in node.named_children:
                    self._visit_node(child)

    def _visit_command(self, parts: list[Node]) -> None:
        words: list[str] = []
        deferred_nodes: list[Node] = []
        stdin = None
        reads_file = False
        for part in parts:  # grows: the parser puts the rest of a here-document's line inside it
            match part.type:
                case "variable_assignment" | "subshell":
                    self._visit_node(part)
                case "file_redirect":
                    destinations = part.children_by_field_name("destination")
                    targets = [word for node in destinations for word in self._expand_words(node)]
                    operator = next(child.type for child in part.children if not child.is_named)
                    if targets and not (operator.endswith("&") and re.fullmatch(r"\d+|-", targets[0])):
                        self._state.add_step(Redirect(targets[0], is_write=">" in operator, is_append=">>" in operator))
                        reads_file |= operator == "<" and targets[0] != "/dev/null"
                    words += targets[1:]
                case "herestring_redirect":
                    stdin = " ".join(self._expand_words(part.named_children[-1]))
                case "heredoc_redirect":
                    inner = [*part.children_by_field_name("redirect"), *part.children_by_field_name("argument")]
                    parts += inner
                    stdin = self._read_heredoc(part)
                    deferred_nodes += [
                        child
                        for child in part.named_children
                        if child not in inner and not child.type.startswith("heredoc_")
                    ]
                case _:
                    words += self._expand_words(part)
        with self._state.enter_input(has_input=reads_file or stdin is not None):
            self._calls.add_call(words, stdin)
        for node in deferred_nodes:
            self._visit_node(node)

    def _read_heredoc(self, node: Node) -> str:
        parts = {child.type: _get_text(child) for child in node.children}
        if not re.search(r"""['"\\]""", parts.get("heredoc_start", "")):
            self._visit_unparsed_substitutions(parts.get("heredoc_body", ""))
        return parts.get("heredoc_body", "")

    def _visit_unparsed_substitutions(self, text: str) -> None:
        """Add the steps of the command substitutions that the parser has left in `text`."""
        for match in _SUBSTITUTION.finditer(text):
            if match[3]:
                raise CommandParseError
            if inner := match[1] or match[2]:
                with self._state.enter_level(is_subshell=True):
                    self.add_script(inner)

    def _expand_words(self, node: Node) -> list[str]:
        if node.type == "command_name":
            node = node.children[0]
        if _get_text(node) in ('"$@"', "$@", '"${@}"', "$*") and self._state.positional_values is not None:
            return list(self._state.positional_values)
        value = self._evaluate_word(node)
        if node.type in ("simple_expansion", "expansion"):
            self._state.unquoted_globs.update(filter(glob.has_magic, value.split()))
            return value.split()
        pieces = node.children if node.type == "concatenation" else [node]
        if glob.has_magic(value):
            (self._state.quoted_globs if _quotes_wildcards(pieces) else self._state.unquoted_globs).add(value)
        words = [value]
        expanded_words = []
        has_braces = any(piece.type == "word" and "{" in _get_text(piece) for piece in pieces)
        while words:
            word = words.pop()
            self._state.count_word(len(word))
            if has_braces and (match := _BRACES.search(word)):
                self._state.count_word(len(word) * match[1].count(","))
                words += [word[: match.start()] + item + word[match.end() :] for item in match[1].split(",")[::-1]]
            else:
                expanded_words.append(os.path.expanduser(word) if _get_text(node).startswith("~") else word)
        return expanded_words

    def _evaluate_word(self, node: Node) -> str:
        text = _get_text(node)
        with self._state.enter_level():
            match node.type:
                case "word" | "number":
                    if re.search(r"(?<!\\)\s", text):  # the parser has joined two commands
                        raise CommandParseError
                    self._visit_unparsed_substitutions(text)
                    value = re.sub(r"\\(.)", r"\1", text)
                case "raw_string":
                    value = text[1:-1]
                case "ansi_c_string":
                    value = re.sub(r"\\.", UNKNOWN, text[2:-1])
                case "string":
                    value = self._evaluate_string(node)
                case "concatenation":
                    value = "".join(map(self._evaluate_word, node.children))
                case "simple_expansion" | "expansion":
                    value = self._evaluate_expansion(node)
                case _ if not node.is_named:
                    value = text
                case _:
                    if text.startswith("`") and "`" in text[1:-1]:  # the parser merges adjacent backtick substitutions
                        raise CommandParseError
                    step_count = len(self._state.steps)
                    self._visit_node(node)
                    is_substitution = node.type == "command_substitution"
                    value = evaluate_substitution(self._state.steps, step_count) if is_substitution else UNKNOWN
        self._state.count_word(len(value))
        return value

    def _evaluate_expansion(self, node: Node) -> str:
        """Return the value of `$NAME`, `${NAME%SUFFIX}` or `${NAME:-DEFAULT}`."""
        name, _, default = _get_text(node).strip().strip("${}").removesuffix("%/").partition(":-")
        self._visit_other_node(node)
        if match := _SUFFIX_REMOVAL.fullmatch(name):
            return _remove_suffix(self._state.variables.get(match[1], UNKNOWN), match[2])
        if "$" in default:
            default = self._state.variables.get(default.strip('"${}'), UNKNOWN)
        return self._state.variables.get(name, os.path.expanduser(default) or UNKNOWN)

    def _evaluate_string(self, node: Node) -> str:
        source = node.text or b""
        position = 1
        pieces = []
        for child in [*(child for child in node.named_children if child.type != "string_content"), None]:
            end = child.start_byte - node.start_byte if child else -1
            pieces.append(re.sub(r'\\([$`"\\])', r"\1", source[position:end].decode(errors="replace")))
            if child:
                child_text = _get_text(child)  # the parser counts the space before an expansion as part of it
                if child_text.lstrip().startswith("`") and child_text.count("`") > 2:
                    raise CommandParseError
                pieces += [child_text[: len(child_text) - len(child_text.lstrip())], self._evaluate_word(child)]
                position = child.end_byte - node.start_byte
        return "".join(pieces)
