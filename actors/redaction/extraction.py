"""Extracts the secret values from a credential file or a Git setting, and omits its ordinary values."""

import codecs
import re
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from yak.actors.redaction.assignments import Assignment, parse_assignments
from yak.actors.redaction.credentials import is_credential
from yak.actors.redaction.heuristics import (
    consists_of_words,
    is_identity_name,
    is_ordinary,
    is_random,
    is_random_token,
    is_secret_assignment,
    is_secret_name,
)

MAX_CREDENTIAL_BYTES = 4 << 20
"""The number of bytes that are read from the start of a credential file."""

_UTF16_BOMS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_URL_USERINFO = re.compile(r"://([^\s:/@\"']*+)(?::(?!\d+[/,])((?:(?!://)[^\s\"']){1,256}?))?@(?![^\s/\"'@,]*@)")
_URL_PATH = re.compile(r"\w+://[^\s/]+/([^\s?#]+)")
_DSN_USERINFO = re.compile(r"([\w.%-]+):(\S+)@(?!sha\d)[\w(/]")
"""A data source name with no scheme, such as `user:password@tcp(host)/database`."""
_AUTHORIZATION_VALUE = re.compile(r"(?:Bearer|Basic|Token) (\S+)")
_PEM_PUBLIC_BLOCK = re.compile(r"-----BEGIN [A-Z0-9 ]*(?:CERTIFICATE|PUBLIC KEY)-----[^-]*+")
_PEM_PRIVATE_BLOCK = re.compile(r"PRIVATE KEY(?: BLOCK)?-----([^-]*+)")
_BASE64_LINE = re.compile(r"^[ \t]*+([A-Za-z0-9+/]{40,}+=*+)[ \t]*+$", re.MULTILINE)
_NETRC_PASSWORD = re.compile(r"\bpassword\s+(\S+)")
_LAST_FIELD = re.compile(r"^[^#\n].*:(.+)$", re.MULTILINE)
_BARE_VALUE = re.compile(r"[^\s=:#{\[]+=*")
_KUBERNETES_KIND = re.compile(r"^kind: *(\w+)", re.MULTILINE)
_REFERENCE_KINDS = frozenset({"ExternalSecret", "SealedSecret", "SecretStore", "SecretProviderClass"})
"""Kubernetes objects that contain the names of secrets, but not their values."""
_DIFF_HEADER = re.compile(r'^diff --(?:git|cc) (?:.* )?"?(\S+?)"?$', re.MULTILINE)
_COLOR_ESCAPE = re.compile(r"\x1b\[[\d;]*m")


class Secret(NamedTuple):
    """A value to mask, and the name that its mask shows."""

    name: str
    value: str


def decode_text(content: bytes) -> str:
    """Return `content` as text with LF line endings and no BOM. Undecodable bytes become U+FFFD."""
    encoding = "utf-16" if content.startswith(_UTF16_BOMS) else "utf-8-sig"
    return content.decode(encoding, "replace").replace("\r\n", "\n")


def extract_file_secrets(path: str, content: bytes) -> list[Secret]:
    """Return the secrets in `content`, a version of the credential file at `path`."""
    secrets = _extract_text_secrets(path, decode_text(content))
    if content.startswith(_UTF16_BOMS):
        # A command prints the file's bytes, and its output is then decoded as UTF-8.
        secrets += [Secret(name, "\0".join(value)) for name, value in secrets]
    return secrets


def extract_secrets(text: str, file_name: str = "") -> list[Secret]:
    """Return the secrets in the assignments, URLs and key blocks of `text`. `file_name` may identify its format."""
    assignments = parse_assignments(text, file_name)
    secrets = [secret for assignment in assignments for secret in _extract_assignment_secrets(assignment)]
    secrets += _extract_url_secrets(text)
    secrets += [Secret("private-key", line) for line in _BASE64_LINE.findall(text)]
    for body in _PEM_PRIVATE_BLOCK.findall(text):
        secrets += [Secret("private-key", line) for line in re.findall(r"[\w+/=]{16,}", body.replace("\\n", "\n"))]
    # A development password that equals the user or database name occurs all over the project.
    identities = {assignment.value for assignment in assignments if is_identity_name(assignment.name)}
    return [secret for secret in secrets if not is_ordinary(secret.value) and secret.value not in identities]


def extract_git_secrets(key: str, value: str) -> list[Secret]:
    """Return the secrets in one Git setting. A URL can be part of `key`, as in `url.URL.insteadOf`."""
    secrets = list(_extract_url_secrets(f"{key} {value}"))
    name = key.rpartition(".")[2]
    if name == "extraheader":
        words = value.split()
        if len(words) > 1:
            secrets.append(Secret(name, words[-1]))
    elif is_secret_name(name) and not key.startswith("alias."):
        secrets.append(Secret(name, value))
    secrets += [Secret(*match) for match in re.findall(r"(?i)(password|token)=([^\s\"';&]+)", value)]
    return [secret for secret in secrets if not is_ordinary(secret.value)]


def extract_diff_secrets(text: str) -> list[Secret]:
    """Return the secrets in the sections of a Git diff in `text` that belong to a credential file."""
    if "diff --" not in text:
        return []
    secrets = []
    _, *parts = _DIFF_HEADER.split(_COLOR_ESCAPE.sub("", text).replace("\r\n", "\n"))
    for path, section in zip(parts[::2], parts[1::2], strict=True):
        if is_credential(path):
            hunk_lines = section.partition("\n@@")[2].partition("\n\n")[0].split("\n")[1:]
            for _, lines in groupby(hunk_lines, lambda line: line[:1]):
                secrets += _extract_text_secrets(path, "\n".join(line[1:] for line in lines))
    return secrets


def _extract_text_secrets(path: str, text: str) -> list[Secret]:
    text = _PEM_PUBLIC_BLOCK.sub("", text)
    file_name = path.rpartition("/")[2].casefold()
    secrets = extract_secrets(text, file_name)
    kinds = set(_KUBERNETES_KIND.findall(text))
    if kinds and kinds <= _REFERENCE_KINDS:
        return [secret for secret in secrets if not consists_of_words(secret.value)]
    unnamed_values = _find_unnamed_values(file_name, text)
    return secrets + [Secret("secret", value) for value in unnamed_values if not is_ordinary(value)]


def _find_unnamed_values(file_name: str, text: str) -> list[str]:
    """Return the secrets of the formats that have no assignments."""
    if file_name.endswith("netrc"):
        return _NETRC_PASSWORD.findall(text)
    if file_name.endswith(("pgpass", "htpasswd")):
        return _LAST_FIELD.findall(text)
    if _BARE_VALUE.fullmatch(text.strip()) and "env" not in file_name:
        return [text.strip()]
    return []


def _extract_assignment_secrets(assignment: Assignment) -> Iterator[Secret]:
    name, value, parent_name = assignment
    if is_secret_assignment(name, value) or (parent_name and is_secret_assignment(f"{parent_name}.{name}", value)):
        yield Secret(name, value)
    if (authorization := _AUTHORIZATION_VALUE.fullmatch(value)) and not consists_of_words(authorization[1]):
        yield Secret("token", authorization[1])
    if url := _URL_PATH.match(value):
        yield from (Secret(name, segment) for segment in url[1].split("/") if is_random_token(segment))
    elif "://" not in value and (dsn := _DSN_USERINFO.match(value)) and dsn[1] not in (dsn[2], "mailto"):
        yield Secret("password", dsn[2])


def _extract_url_secrets(text: str) -> Iterator[Secret]:
    for user, password in _URL_USERINFO.findall(text):
        if password and password not in (user, "x-oauth-basic"):
            yield Secret("password", password)
        if len(user) >= 16 and is_random(user):
            yield Secret("token", user)
