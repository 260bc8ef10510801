"""Judges the programs that a shell command runs, and expands its project scripts into the steps that they take."""

import hashlib
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from yak.actors.policy import call_rules, variable_rules
from yak.actors.policy.allow_list import RISK_REASONS, load_program_specs
from yak.actors.policy.arguments import UNKNOWN, CommandParseError, find_first_operand, get_operands, has_option
from yak.actors.policy.findings import Finding
from yak.actors.policy.network_rules import is_loopback_read
from yak.actors.policy.python_environments import WORKTREE_INSTALL_REASON, EnvironmentChecker
from yak.actors.policy.scripts import project_programs
from yak.actors.policy.scripts.code_rules import SourceScanner
from yak.actors.policy.scripts.containers import ContainerCall, find_container_call
from yak.actors.policy.scripts.package_scripts import PackageScriptResolver
from yak.actors.policy.scripts.script_files import Script, ScriptFiles, UnknownContentError
from yak.actors.policy.scripts.script_names import is_risky_name, is_safe_name
from yak.actors.policy.scripts.task_runners import list_task_scripts
from yak.actors.policy.shell.calls import SHELL_VALUE_OPTIONS
from yak.actors.policy.shell.interpreters import SHELLS, SourceCall, find_interpreter, find_source_call
from yak.actors.policy.shell.parser import parse_shell_command
from yak.actors.policy.shell.state import ParserState
from yak.actors.policy.shell_steps import Redirect, SimpleCommand, Step, SubshellBoundary

MAX_SCRIPT_DEPTH = 12
MAX_SCRIPT_COUNT = 1000
MAX_STEP_COUNT = 20_000

_FILE_WRITERS = frozenset({"rm", "rmdir", "unlink", "mv", "cp", "truncate", "find", "tee", "sed", "chmod", "git"})


class _Scope(NamedTuple):
    """What a step inherits from the steps around it."""

    cwd: Path
    launcher: SimpleCommand | None = None
    """The innermost wrapper, such as `uv run` or `python -m`."""
    has_environment: bool = False
    """A virtual environment of the project is active."""
    script_name: str = ""


def inspect_command(command: str, directory: Path) -> tuple[list[Step], list[Finding]]:
    """Return the steps of `command` in `directory`, and the findings on its programs. Raise `CommandParseError`."""
    inspector = _CommandInspector(directory)
    state = ParserState()
    inspector.add_text(command, state)
    findings = [
        variable_rules.prefix_rule(finding, inspector.assignments, state.assignments) for finding in inspector.findings
    ]
    return inspector.steps, [*findings, *variable_rules.iter_assignment_findings(inspector.assignments)]


class _CommandInspector:
    """Walks the steps of one command, and inserts after each call the steps of the scripts that it runs."""

    def __init__(self, root: Path) -> None:
        self.steps: list[Step] = []
        self.findings: list[Finding] = []
        self.assignments: variable_rules.Assignments = []
        self._root = root
        self._scope = _Scope(root)
        self._files = ScriptFiles()
        self._function_names: set[str] = set()
        self._callers: list[SimpleCommand] = []
        self._active_scripts: set[Script] = set()
        self._script_count = 0

    def add_text(self, text: str, state: ParserState) -> None:
        """Add the steps and findings of the shell `text`."""
        steps = _parse_script(text, state) if state.is_script else parse_shell_command(text, state)
        self._function_names |= state.function_names
        self.assignments += state.assignments
        outer_scopes = []
        redirects: list[Redirect] = []
        directory_stack = []
        wrapper = None
        for step in steps:
            self._append_step(step, has_wrapper=wrapper is not None)
            match step:
                case SubshellBoundary.ENTER:
                    outer_scopes.append(self._scope)
                    if wrapper:
                        has_environment = self._scope.has_environment or self._environments.has_environment(wrapper)
                        self._scope = self._scope._replace(launcher=wrapper, has_environment=has_environment)
                    wrapper = None
                case SubshellBoundary.LEAVE:
                    self._scope = outer_scopes.pop()
                case Redirect(is_write=True):
                    redirects.append(step)
                case SimpleCommand(program="cd" | "pushd"):
                    directory_stack.append(self._scope.cwd)
                    target = "".join(get_operands(step.arguments)[:1])
                    cwd = directory_stack[-2:][0] if "-" in step.arguments else self._scope.cwd / target
                    self._scope = self._scope._replace(cwd=cwd)
                case SimpleCommand(program="popd") if directory_stack:
                    self._scope = self._scope._replace(cwd=directory_stack.pop())
                case SimpleCommand() if step.program != "export":
                    wrapper = step if step.is_wrapper else None
                    if not wrapper:
                        self._add_call(step)
                    self._files.record_writes(step, redirects, self._scope.cwd)
                    redirects = []

    @property
    def _environments(self) -> EnvironmentChecker:
        return EnvironmentChecker(self._scope.cwd, self._root)

    def _append_step(self, step: Step, *, has_wrapper: bool) -> None:
        if isinstance(step, SimpleCommand) and (
            has_wrapper or self._scope.launcher or self._callers or "/" in step.path
        ):
            step = step._replace(is_indirect=True)
        if not isinstance(step, SubshellBoundary):
            for caller in self._callers:
                step = step._replace(control_flow=step.control_flow | caller.control_flow)
        self.steps.append(step)

    def _add_finding(self, finding: Finding | None) -> None:
        if finding:
            self.findings.append(finding)

    def _add_call(self, call: SimpleCommand) -> None:
        if call.program == "deactivate":
            self._scope = self._scope._replace(has_environment=False)
        if self._environments.may_expose_worktree(call, self.steps):
            self._add_finding(Finding(WORKTREE_INSTALL_REASON, call_rules.format_exact_rule(call)))
        try:
            self._judge_call(call)
        except UnknownContentError:
            self._add_finding(Finding("The command writes a script and runs it, so what it runs is not known."))

    def _judge_call(self, call: SimpleCommand) -> None:
        scope = self._scope
        if call.program == UNKNOWN:
            caller = self._callers[-1]
            self._add_finding(call_rules.judge_script_name(caller, scope.script_name))
            self._add_finding(call_rules.judge_arguments(caller, *call.arguments))
        elif call.program in ("source", ".") or call.program in SHELLS:
            self._add_shell_call(call)
        elif self._add_project_program(call) or self._add_named_scripts(call):
            pass
        elif source_call := find_source_call(call):
            self._add_source(call, source_call)
        elif container_call := find_container_call(call.program, call.arguments):
            self._add_container_call(call, container_call)
        elif call.program in self._function_names and call.program not in load_program_specs():
            if call.arguments and call.arguments[0] in load_program_specs():  # as in `retry terraform apply`
                self._add_script(call, Script(scope.script_name, shlex.join(call.arguments), scope.cwd))
        elif not (
            (is_loopback_read(call.program, call.arguments) and not variable_rules.sets_proxy(self.assignments))
            or self._environments.installs_into_project(call, is_active=scope.has_environment)
        ):
            self._add_finding(call_rules.judge_call(call))

    def _add_named_scripts(self, call: SimpleCommand) -> bool:
        """Add the package scripts or tasks that `call` runs. Return whether they are all that it runs."""
        resolver = PackageScriptResolver(call, self._scope.cwd, self._files)
        scripts = resolver.list_scripts()
        if scripts is None:
            scripts = list_task_scripts(call, self._scope.cwd, self._files)
        for script in resolver.list_hooks() if scripts is None else scripts:
            self._add_script(call, script)
        return scripts is not None

    def _add_project_program(self, call: SimpleCommand) -> bool:
        """Add `call` if it runs a script, module or binary of the project. Return whether it does."""
        scope = self._scope
        is_known = call.program in load_program_specs()
        if scope.launcher and scope.launcher.program == "python" and not is_known:
            path = project_programs.find_module_file(call.path, scope.cwd)
            if path:
                self._add_source(call, SourceCall(None, str(path), call.arguments, is_javascript=False))
            return bool(path)
        if project_programs.is_script_path(call):
            source = self._files.read_file(scope.cwd / call.path, ignores_edits=True)
            interpreter = find_interpreter(call.path, source)
            if interpreter in SHELLS and (source or not is_known):
                self._add_shell_file(call, call.path, call.arguments)
                return True
            if interpreter and not is_known:
                self._add_source(call, SourceCall(None, call.path, call.arguments, interpreter in ("node", "deno")))
                return True
        if is_known or call.program in self._function_names:
            return False
        is_in_check = is_safe_name(scope.script_name)
        follows_build = any(isinstance(step, SimpleCommand) and not step.is_read_only for step in self.steps[:-1])
        if project_programs.is_project_binary(
            call, scope.cwd, self._root, includes_dependencies=is_in_check, follows_build=follows_build
        ):
            self._add_finding(call_rules.judge_arguments(call, call.program))
        elif project_programs.is_script_path(call):
            self._add_finding(call_rules.judge_script_name(call, call.program) or call_rules.judge_arguments(call))
        elif scope.launcher and scope.launcher.program in ("hatch", "pdm", "pipenv"):  # these also run named scripts
            self._add_finding(call_rules.judge_script_name(call, call.program))
        else:
            return False
        return True

    def _add_shell_call(self, call: SimpleCommand) -> None:
        index = find_first_operand(call.arguments, SHELL_VALUE_OPTIONS)
        if index >= len(call.arguments) or has_option(call.arguments[:index], "-n --version"):
            return
        path, *arguments = call.arguments[index:]
        if path.endswith("bin/activate"):
            self._scope = self._scope._replace(has_environment=True)
        elif path.startswith(UNKNOWN) and not self._callers:
            raise CommandParseError
        else:
            self._add_shell_file(call, path, arguments)

    def _add_shell_file(self, call: SimpleCommand, path: str, arguments: list[str]) -> None:
        file = self._scope.cwd / path
        text = self._files.read_file(file)
        name = file.stem
        if call.program in ("source", ".") and (is_safe_name(self._scope.script_name) or not text):
            name = self._scope.script_name or name
        if not text:
            self._add_finding(call_rules.judge_arguments(call))
        self._add_script(call, Script(name, text or None, self._scope.cwd), [str(file), *arguments])

    def _add_script(self, call: SimpleCommand, script: Script, positional_values: list[str] | None = None) -> None:
        if script.text is None:
            self._add_finding(call_rules.judge_script_name(call, script.name))
        elif script not in self._active_scripts:
            state = ParserState(is_script=True)
            if positional_values:
                state.set_positional_values(positional_values)
            with self._enter_script(call, script):
                self.add_text(script.text, state)

    @contextmanager
    def _enter_script(self, call: SimpleCommand, script: Script) -> Iterator[None]:
        self._script_count += 1
        is_too_large = self._script_count > MAX_SCRIPT_COUNT or len(self.steps) > MAX_STEP_COUNT
        if is_too_large or len(self._callers) >= MAX_SCRIPT_DEPTH:
            raise CommandParseError
        outer_scope = self._scope
        is_sourced = call.program in ("source", ".")
        if not is_sourced:
            self.steps.append(SubshellBoundary.ENTER)
        if script.directory != outer_scope.cwd:
            self.steps.append(SimpleCommand("cd", [str(script.directory)], is_read_only=True))
        self._scope = outer_scope._replace(cwd=script.directory, launcher=None, script_name=script.name)
        if call.program in ("tox", "poe"):
            self._scope = self._scope._replace(has_environment=True)
        self._callers.append(call)
        self._active_scripts.add(script)
        yield
        self._active_scripts.remove(script)
        self._callers.pop()
        if is_sourced:
            self._scope = self._scope._replace(script_name=outer_scope.script_name)
        else:
            self._scope = outer_scope
            self.steps.append(SubshellBoundary.LEAVE)

    def _add_source(self, call: SimpleCommand, source_call: SourceCall) -> None:
        code = source_call.code
        rule = call_rules.format_exact_rule(call)
        if source_call.path:
            name = os.path.basename(source_call.path)
            if name in project_programs.FRAMEWORK_SCRIPTS or project_programs.is_installed_path(source_call.path):
                program = name.removesuffix(".js")
                self._add_finding(
                    call_rules.judge_call(call._replace(program=program, arguments=source_call.arguments, path=""))
                )
                return
            code = self._files.read_file(self._scope.cwd / source_call.path, ignores_edits=True)
            # The digest keeps the rule from covering the script after an edit.
            rule = rule and f"{rule} # sha256:{hashlib.sha256(code.encode(errors='replace')).hexdigest()[:16]}"
            if finding := call_rules.judge_arguments(call._replace(arguments=source_call.arguments), name):
                self._add_finding(Finding(finding.reason, rule))
        if (code is None and call.has_input) or (code or "").strip() == UNKNOWN:
            self._add_finding(Finding(RISK_REASONS["code"]))
        scanner = SourceScanner(code or "", is_javascript=source_call.is_javascript)
        if risk := scanner.find_risk(is_inline=not source_call.path):
            self._add_finding(Finding(RISK_REASONS[risk], None if risk == "host" else rule))
        for command in scanner.iter_commands(includes_reads=not source_call.path):
            self._add_script(call, Script("run", command, self._scope.cwd))

    def _add_container_call(self, call: SimpleCommand, container_call: ContainerCall) -> None:
        """Judge the command in the container by its programs. Its paths are the container's, so it may not write."""
        step_count, finding_count = len(self.steps), len(self.findings)
        self._add_script(call, Script("", shlex.join(container_call.words), self._scope.cwd))
        writes_files = any(
            (isinstance(step, SimpleCommand) and step.program in _FILE_WRITERS and not step.is_read_only)
            or (isinstance(step, Redirect) and step.is_write and not step.path.startswith(("/dev/", "/tmp/")))
            for step in self.steps[step_count:]
        )
        del self.steps[step_count:]
        rule = call_rules.format_exact_rule(call)
        self.findings[finding_count:] = [
            Finding(finding.reason, finding.rule and rule, finding.is_unknown_program)
            for finding in self.findings[finding_count:]
        ]
        if writes_files or is_risky_name(container_call.service) or not container_call.is_isolated or call.has_input:
            self._add_finding(Finding(RISK_REASONS["container"], rule))


def _parse_script(text: str, state: ParserState) -> list[Step]:
    """Return the steps of a project script. If it can't be parsed, return those of its lines, and an unknown call."""
    try:
        return parse_shell_command(text, state)
    except CommandParseError:
        steps: list[Step] = [SimpleCommand(UNKNOWN, [], is_read_only=False)]
    for line in text.replace("\\\n", " ").splitlines()[:MAX_STEP_COUNT]:
        with suppress(CommandParseError):
            steps += parse_shell_command(line, ParserState(is_script=True))
    state.function_names.update(re.findall(r"(?m)^\s*(?:function +)?([\w:-]+) *(?:\(\)|\{)", text))
    return steps
