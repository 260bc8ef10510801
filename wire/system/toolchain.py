"""Captures the variables with which a terminal selects its compilers and interpreters, and authenticates Git."""

import os
import re
import sys
from collections.abc import Mapping

from msgspec import Struct

INSTALLATION_VARIABLES = frozenset(
    name
    for group in (
        "VIRTUAL_ENV CONDA_PREFIX NVM_BIN NVM_INC MY_RUBY_HOME RUBY_ROOT GOROOT DOTNET_ROOT SDKROOT DEVELOPER_DIR",
        "JAVA_HOME GRAALVM_HOME GRADLE_HOME MAVEN_HOME KOTLIN_HOME SCALA_HOME ANDROID_HOME",
    )
    for name in group.split()
)
"""Each names an installed directory, and breaks its programs if that does not exist."""
_TOOLCHAIN_VARIABLES = INSTALLATION_VARIABLES | {
    name
    for group in (
        "PATH CC CXX PKG_CONFIG_PATH LD_LIBRARY_PATH",
        "CONDA_DEFAULT_ENV CONDA_EXE MAMBA_EXE MAMBA_ROOT_PREFIX PYENV_ROOT PYENV_VERSION UV_PYTHON",
        "NVM_DIR FNM_DIR VOLTA_HOME PNPM_HOME NODENV_ROOT NODENV_VERSION BUN_INSTALL",
        "RBENV_ROOT RBENV_VERSION GEM_HOME GEM_PATH SDKMAN_DIR JENV_VERSION",
        "GOPATH GOBIN GOTOOLCHAIN CARGO_HOME RUSTUP_HOME RUSTUP_TOOLCHAIN ASDF_DIR ASDF_DATA_DIR MISE_DATA_DIR",
    )
    for name in group.split()
}
_VERSION_VARIABLE = re.compile(r"(?:ASDF|MISE)_[A-Z0-9_]+_VERSION")
_GIT_VARIABLES = (
    *("SSH_AUTH_SOCK", "GIT_SSH", "GIT_SSH_COMMAND", "GNUPGHOME"),
    *("DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR", "GH_CONFIG_DIR"),  # credential helpers find a keyring with these
)
_PLAIN_SSH_COMMAND = re.compile(r"\S+|(?:\S*/)?ssh .*")
"""Any other `GIT_SSH_COMMAND`, such as one that starts with `sshpass`, may contain a password."""
_FNM_LINK = re.compile(r".*/fnm_multishells/[^/]+")
"""A link to a Node.js installation, which lasts only as long as the login session."""


class Toolchain(Struct, frozen=True, omit_defaults=True):
    """The allowlisted part of a process's environment. It is stored, and never shown to an A2A client."""

    variables: dict[str, str] = {}
    git_variables: dict[str, str] = {}
    """The variables that only Git gets, because they give access to credentials."""
    directory: str = ""
    """The working directory, which tells for which project the toolchain was activated."""
    yakd_environment: str = ""
    """The virtual environment from which yakd runs, if it does."""


def is_toolchain_variable(name: str) -> bool:
    """Return whether the variable `name` is on the allowlist of `Toolchain.variables`."""
    return name in _TOOLCHAIN_VARIABLES or bool(_VERSION_VARIABLE.fullmatch(name))


def capture_toolchain(env: Mapping[str, str], directory: str = "") -> Toolchain:
    """Return the toolchain in `env`, without the `PATH` entries and installations that do not exist."""
    variables = {
        name: value
        for name, value in env.items()
        if is_toolchain_variable(name) and not (name in INSTALLATION_VARIABLES and is_missing_directory(value))
    }
    entries = (_FNM_LINK.sub(lambda link: os.path.realpath(link[0]), entry) for entry in os.get_exec_path(env))
    variables["PATH"] = os.pathsep.join(
        entry for entry in dict.fromkeys(entries) if _is_encodable(entry) and not is_missing_directory(entry)
    )
    git_variables = {name: env[name] for name in _GIT_VARIABLES if name in env}
    if not _PLAIN_SSH_COMMAND.fullmatch(git_variables.get("GIT_SSH_COMMAND", "")):
        git_variables.pop("GIT_SSH_COMMAND", None)
    yakd_environment = os.path.realpath(sys.prefix) if sys.prefix != sys.base_prefix else ""
    return Toolchain(
        variables=_filter_values(variables),
        git_variables=_filter_values(git_variables),
        directory=directory if _is_encodable(directory) else "",
        yakd_environment=yakd_environment if _is_encodable(yakd_environment) else "",
    )


def is_missing_directory(path: str) -> bool:
    """Return whether `path` is absolute and does not exist. A relative path depends on the command's directory."""
    return os.path.isabs(path) and not os.path.exists(path)


def _filter_values(variables: dict[str, str]) -> dict[str, str]:
    """Return the `variables` that can be stored. A URL is omitted, since it may contain a password."""
    return {name: value for name, value in variables.items() if value and "://" not in value and _is_encodable(value)}


def _is_encodable(text: str) -> bool:
    """Return whether `text` is valid UTF-8, which JSON and msgpack require."""
    return text.encode(errors="replace").decode() == text
