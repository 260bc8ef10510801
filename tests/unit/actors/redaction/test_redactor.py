import base64
import logging
import os
import re
import time
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.host import create_repository, run_git, write_files
from yak.actors.redaction import history, sources
from yak.actors.redaction.credentials import is_credential
from yak.actors.redaction.extraction import Secret
from yak.actors.redaction.logs import redact_logs
from yak.actors.redaction.redactor import Redactor, get_redactor, install_redactor
from yak.actors.redaction.restoration import UnresolvedMaskError, restore_masks
from yak.actors.redaction.stream import StreamRedactor

VALUE = "made" + "Up7Value42xq"
RANDOM = "aB3dE6gH9" * 12
TOKEN = "ghp" + "_" + RANDOM[:36]
KEY_HEADER = "-----BEGIN RSA " + "PRIVATE KEY-----"


def strip_digests(text):
    return re.sub(r"\.[0-9a-f]{6}\]", "]", text)


def load_redactor(directory, files):
    write_files(directory, files)
    redactor = Redactor(directory)
    redactor.refresh()
    return redactor


@pytest.mark.parametrize(
    ("path", "content", "secret"),
    [
        (".env", f"DB_PASS={VALUE}\n", VALUE),
        (".env", "DB_PASS=sunshine # local\n", "sunshine"),
        (".env", "PGPASSWORD='two words here'\n", "two words here"),
        (".env", "SMTP_PW=pa$$w0rd,#x\n", "pa$$w0rd,#x"),
        (".ENV.local", f'\ufeffexport api_key="{VALUE}"\r\n', VALUE),
        (".env", f"TOKEN={VALUE}\r\n".encode("utf-16"), VALUE),
        (".env", f"STRIPE={VALUE}\n", VALUE),
        (".env", "DATABASE_URL=postgres://app:p%40ss-word@db:5432/app\n", "p@ss-word"),
        (".env", "REDIS_URL=redis://:tiger99@cache\n", "tiger99"),
        (".env", f"CONNECTION=Server=db;Password={VALUE};Port=1\n", VALUE),
        (".env", f"API_URL=https://example.invalid/v1?api_key={VALUE}&page=2\n", VALUE),
        ("deep/ignored/er/prod.env", f"SECRET={VALUE}", VALUE),
        ("terraform.tfvars", 'db_password = "correct-horse"\n', "correct-horse"),
        ("token.json", f'{{"scope":"read","refresh_token":"1//{VALUE}","a":1}}', f"1//{VALUE}"),
        ("secrets.yaml", "db:\n  password: |\n    correct-horse\n  port: 1\n", "correct-horse"),
        (".npmrc", f"//registry.example.invalid/:_authToken={VALUE}\n", VALUE),
        (".netrc", "machine a login b password correct-horse\n", "correct-horse"),
        (".pgpass", "db:5432:app:app:correct-horse\n", "correct-horse"),
        ("terraform.tfvars", f'api_keys = [\n  "{VALUE}",\n]\n', VALUE),
        ("terraform.tfvars", "db_password = <<-EOT\n  correct-horse\n  EOT\n", "correct-horse"),
        ("secrets.yml", f"tokens:\n  - {VALUE}\n", VALUE),
        ("secrets.yml", "db:\n  password:\n    sunshine\n", "sunshine"),
        ("secrets.yml", "- name: DB_PASSWORD\n  value: sunshine\n", "sunshine"),
        ("secrets.yml", f"tokens:\n  a b:\n    {VALUE}\n", VALUE),
        ("secrets.yml", "password: sunshine\n{{ malformed", "sunshine"),
        ("secrets.json", '{"passwords": [\n"sunshine"\n]}', "sunshine"),
        ("secrets.toml", 'password = """\nsunshine\n"""\n', "sunshine"),
        (".env", 'SMTP_PASSWORD="first-line\nsecond-line"\nA=1\n', "second-line"),
        (".env", "MYSQL_DSN=app:sunshine@tcp(localhost:3306)/db\n", "sunshine"),
        (".env", f"RPC_URL=https://example.invalid/v2/{VALUE}\n", VALUE),
        (".env", "REDIS_URL=redis://:ab/cd+e@f@localhost:6379\n", "ab/cd+e@f"),
        (".env", "PIN_PASSWORD=4829173\n", "4829173"),
        (".env", "GEN_PASSWORD={x9Lq2-vv81Zt}\n", "{x9Lq2-vv81Zt}"),
        (".env", "ADMIN_PASSWORD='$ECRET9XQ41'\n", "$ECRET9XQ41"),
        (".env", "SECRET_KEY_BASE=correct-horse\n", "correct-horse"),
        (".env", f"TOKEN={VALUE}\r\n".encode("utf-16"), "\0".join(VALUE)),
        (".env", f"JAVA_OPTS=-Ddb.password={VALUE} -Xmx1g\n", VALUE),
        (".env", f"HEADERS=Authorization=Bearer {VALUE}\n", VALUE),
        (".env~", f"API_KEY = `{VALUE}`\n", VALUE),
        (".envrc.local", f"export TOKEN={VALUE}\n", VALUE),
        ("playwright/.auth/user.json", f'{{"cookies": [{{"name": "sid", "value": "{VALUE}"}}]}}', VALUE),
        (".envs/.production/.postgres", "POSTGRES_PASSWORD=sunshine\n", "sunshine"),
        ("config/master.key", f"{VALUE}\n", VALUE),
        ("tls.pem", f"{KEY_HEADER}\n{RANDOM[:64]}\n{VALUE}==\n-----END", VALUE + "=="),
    ],
)
def test_credential_file_value_is_masked(tmp_path, path, content, secret):
    redacted = load_redactor(tmp_path, {path: content}).redact(f"got '{secret}' here")
    assert redacted.startswith("got '[yakd-redacted:")
    assert redacted.endswith("]' here")


def test_ordinary_values_are_not_masked(tmp_path):
    settings = {
        "DEBUG": "true",
        "DB_HOST": "localhost",
        "DB_PORT": "5432",
        "POSTGRES_PASSWORD": "postgres",
        "DB_USER": "shop_dev",
        "DB_PASS": "shop_dev",
        "DATABASE_URL": "postgres://postgres:postgres@localhost:5432/shop",
        "USE_AUTH": "disabled",
        "TOKEN_TTL": "86400000",
        "AUTH_TOKEN_URL": "https://example.invalid/oauth2/token",
        "SSL_KEY": "./certs/server.key",
        "API_KEY": "your-api-key-here",
        "SECRET": "${OTHER_SECRET}",
        "AWS_REGION": "ap-southeast-2",
        "MODEL": "gpt-4o-mini-2024-07-18",
        "NODE_ENV": "development",
        "SETTINGS": "shop.settings.production",
        "KEYBOARD": "international",
        "SORT_KEY": "created_at",
        "TOKEN_FIELD": "access_token",
        "SESSION_COOKIE": "sessionid",
        "MAX_TOKENS": "128000",
        "SMTP_PASSWORD": "$K8S_PASSWORD",
        "IMAGE": "node:20-alpine@sha256:0",
    }
    text = "".join(f"{name}={value}\n" for name, value in settings.items())
    assert load_redactor(tmp_path, {".env": text}).redact(text) == text


def test_references_and_translations_are_not_masked(tmp_path):
    files = {
        "k8s/db-secret.yaml": "kind: ExternalSecret\ndata:\n- secretKey: db-headers\n  remoteRef: {key: my-project}\n",
        "locales/en/secrets.json": '{"secretLabel": "Session", "password": "Passwort"}',
    }
    text = "db-headers my-project Session Passwort"
    assert load_redactor(tmp_path, files).redact(text) == text


def test_mask_of_another_value_is_not_restored():
    first, second = "amqp://u:first7Value@mq/v", "amqp://u:second7Value@db/d"
    masked = get_redactor().redact(first)
    assert restore_masks(masked, f"{first}\n{second}") == first
    with pytest.raises(UnresolvedMaskError):
        restore_masks(masked, second)


def test_mask_is_the_same_after_a_restart(tmp_path):
    assert Redactor(tmp_path).redact(TOKEN) == Redactor(tmp_path).redact(TOKEN)


def commit_password(repository, path, password):
    write_files(repository, {path: f"DB_PASS={password}\n"})
    run_git(repository, "add", "-A")
    run_git(repository, "commit", "-m", "Rotate")


def test_committed_values_are_masked_without_a_diff_header(tmp_path):
    repository = create_repository(tmp_path / "repo", {"my config/prod.env": f"DB_PASS={VALUE}1\n"})
    run_git(repository, "rm", "my config/prod.env")
    commit_password(repository, "b.env", f"{VALUE}2")
    commit_password(repository, "b.env", "x")
    redactor = load_redactor(repository, {})
    assert VALUE not in redactor.redact(f"{VALUE}1 {VALUE}2")
    commit_password(repository, "b.env", f"{VALUE}3")
    commit_password(repository, "b.env", "x")
    redactor.refresh()
    assert VALUE not in redactor.redact(f"{VALUE}3")


def test_commit_limit_counts_only_changes_to_tracked_credential_files(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "MAX_COMMIT_COUNT", 1)
    repository = create_repository(tmp_path / "repo", {"prod.env": f"DB_PASS={VALUE}\n"})
    commit_password(repository, "prod.env", "x")
    commit_password(repository, "other.txt", "x")
    assert VALUE not in load_redactor(repository, {}).redact(VALUE)


def test_clone_adds_only_its_own_commits_to_the_history(tmp_path, monkeypatch):
    repository = create_repository(tmp_path / "repo", {"prod.env": f"DB_PASS={VALUE}\n"})
    commit_password(repository, "prod.env", "x")
    redactor = load_redactor(repository, {})
    run_git(tmp_path, "clone", "-q", repository, "clone")
    for password in (RANDOM[:12], "y"):
        commit_password(tmp_path / "clone", "other.env", password)
    read_paths = []
    extract_secrets = history.extract_file_secrets
    monkeypatch.setattr(
        history, "extract_file_secrets", lambda path, content: read_paths.append(path) or extract_secrets(path, content)
    )

    redactor.refresh(tmp_path / "clone")

    assert read_paths == ["other.env", "other.env"]
    assert redactor.find_known_values(f"{VALUE} {RANDOM[:12]}") == {VALUE, RANDOM[:12]}


def test_encoded_and_truncated_values_are_masked(tmp_path):
    secret = f'{VALUE}/"{RANDOM[:20]}'
    redactor = load_redactor(tmp_path, {".env": f"KEY='{secret}'"})
    forms = [secret.replace('/"', "%2F%22"), secret.replace('"', '\\"'), f"{secret[:12]}...{secret[-13:]}"]
    for form in forms:
        assert "made" not in redactor.redact(form)
        assert secret[-8:] not in redactor.redact(form)
    assert redactor.redact(base64.b64encode(secret.encode()).decode()).startswith("[yakd-redacted:KEY.")


@pytest.mark.parametrize(
    "token",
    [
        TOKEN,
        "github" + "_pat_" + RANDOM[:82],
        "glpat" + "-" + RANDOM[:20],
        "sk" + "_live_" + RANDOM[:99],
        "sk" + "-ant-api03-" + RANDOM[:90],
        "GOCSPX" + "-" + RANDOM[:28],
        "ya29" + "." + RANDOM,
        "gsk" + "_" + RANDOM[:52],
        "tskey" + f"-auth-{RANDOM[:12]}-{RANDOM[:32]}",
        "AGE-SECRET" + "-KEY-1" + RANDOM[:58].upper(),
        "AKIA" + "Q7ZXM3KD5TPW2RNV",
        "xoxb" + "-1234-5678-" + RANDOM[:24],
        "eyJ" + f"{RANDOM[:20]}.{RANDOM[:20]}.{RANDOM[:20]}",
    ],
)
def test_token_format_is_masked(token):
    assert strip_digests(Redactor().redact(f"x = '{token}'")) == "x = '[yakd-redacted:token]'"


def test_identifier_with_the_prefix_of_a_token_is_not_masked():
    text = "rubygems_version_is_at_least_3_point_5 xai-grok-4-fast-reasoning-latest gsk_render_node_get_bounds_v2"
    assert Redactor().redact(text) == text


def test_private_key_is_masked_and_hashes_are_not():
    text = f"1:{KEY_HEADER}\n2:{RANDOM[:64]}\n3:{RANDOM[1:65]}\n4:-----END\ncommit {'a1' * 20}\nsha512-{RANDOM[:86]}=="
    lines = strip_digests(Redactor().redact(text)).split("\n")
    assert lines[1:3] == ["2:[yakd-redacted:private-key]", "3:[yakd-redacted:private-key]"]
    assert lines[3:] == text.split("\n")[3:]


@pytest.mark.parametrize("separator", ["\n", "\r\n", "\\n", "\n+", "\n-", "\n    ", "\nkey.pem:7:", '\\n" +\n  "'])
def test_short_last_line_of_a_private_key_is_masked(separator):
    lines = [KEY_HEADER, RANDOM[:64], f"{RANDOM[64:82]}==", "-----END PRIVATE KEY-----", "following"]
    masked_lines = strip_digests(Redactor().redact(separator.join(lines))).split(separator)
    assert RANDOM[64:82] not in "".join(masked_lines)
    assert masked_lines[-2:] == lines[-2:]


def test_code_that_builds_a_private_key_is_not_masked():
    text = f'pem = "{KEY_HEADER}\\n" + body + "\\n-----END PRIVATE KEY-----"'
    assert Redactor().redact(text) == text


def test_git_settings_are_masked_after_each_change(tmp_path):
    repository = create_repository(tmp_path / "repo")
    redactor = load_redactor(repository, {})
    run_git(repository, "remote", "add", "origin", f"https://{VALUE}1@example.invalid/a.git")
    run_git(repository, "config", f"url.https://me:{VALUE}2@example.invalid/.insteadOf", "short:")
    run_git(repository, "config", "http.extraHeader", f"Authorization: Basic {VALUE}3")
    run_git(repository, "config", "gitlab.token", f"{VALUE}4")
    run_git(repository, "config", "user.signingKey", "0123456789ABCDEF")
    redactor.refresh()
    redacted = redactor.redact(run_git(repository, "config", "--local", "-l"))
    assert VALUE not in redacted
    assert redacted.count("[yakd-redacted:") == 4


def test_old_revision_of_deleted_file_is_masked(tmp_path):
    repository = create_repository(tmp_path / "repo", {"prod.env": f"A=1\nDB_PASS={VALUE}\n", "a": "a"})
    run_git(repository, "rm", "prod.env")
    run_git(repository, "commit", "-m", "Remove")
    for color in ("never", "always"):
        redacted = load_redactor(repository, {}).redact(run_git(repository, "log", "-p", f"--color={color}"))
        assert VALUE not in redacted
        assert redacted.count("DB_PASS=[yakd-redacted:DB_PASS.") == 2


def test_refresh_follows_edits_and_keeps_old_values(tmp_path):
    redactor = load_redactor(tmp_path, {".env": "API_KEY=first-value", "a/b/c.txt": ""})
    write_files(tmp_path, {".env": "API_KEY=other-value", "a/b/new/.env": "PASS=third-value"})
    redactor.refresh()
    assert "value" not in redactor.redact("first-value other-value third-value")


def test_unchanged_tree_is_not_read_again(tmp_path, monkeypatch):
    repository = create_repository(tmp_path / "repo", {".env": f"KEY={VALUE}", "a/b.txt": ""})
    time.sleep(0.05)  # a file signature is trusted only after the file system's clock has advanced
    redactor = load_redactor(repository, {})
    calls = []
    monkeypatch.setattr(os, "scandir", calls.append)
    monkeypatch.setattr(sources, "run_git", calls.append)
    monkeypatch.setattr(history, "run_git", calls.append)
    monkeypatch.setattr(sources, "extract_file_secrets", calls.append)
    redactor.refresh()
    monkeypatch.undo()
    assert calls == []


def test_redaction_is_idempotent():
    redactor = Redactor()
    redactor.add_secrets([Secret("KEY", "redacted"), Secret("KEY", VALUE)])
    once = redactor.redact(f"{VALUE} redacted https://a:{RANDOM[:9]}@b")
    assert redactor.redact(once) == once


@given(st.lists(st.integers(0, 400)))
def test_stream_masks_secrets_wherever_chunks_split(offsets):
    install_redactor(Redactor())
    get_redactor().add_secrets([Secret("A", VALUE), Secret("B", "two words here")])
    text = f"It is {VALUE}, two words here; {TOKEN} https://me:tiger99x@db\n{KEY_HEADER}\n{RANDOM[:64]}\n-----END two"
    bounds = [0, *sorted(offsets), len(text)]
    stream = StreamRedactor()
    output = "".join(stream.redact_chunk(text[start:end]) for start, end in pairwise(bounds))
    output += stream.flush_buffer()
    for prefix in ("ghp[", "gh[", "g["):  # a plain word is emitted before it turns out to be a token's prefix
        output = output.replace(prefix, "[")
    assert output == get_redactor().redact(text)


def test_stream_does_not_delay_prose():
    stream = StreamRedactor()
    chunks = ["Hel", "lo", ", wor", "ld.", " 你好", "\n"]
    assert [stream.redact_chunk(chunk) for chunk in chunks] == chunks


def test_log_record_and_traceback_are_masked(caplog):
    redact_logs()
    try:
        raise ValueError(TOKEN)
    except ValueError:
        logging.getLogger("yak.test").exception("Failed with %s", TOKEN)
    finally:
        for handler in logging.getLogger().handlers:
            handler.filters.clear()
    assert "Failed with [yakd-redacted:token]" in strip_digests(caplog.text)
    assert "ValueError: [yakd-redacted:token]" in strip_digests(caplog.text)


def test_credential_file_names():
    secret = "terraform.tfvars a/prod.auto.tfvars.json token.json a/Token.JSON access_token.txt auth.json .token"
    plain = "terraform.tfvars.example tokens.json tokenizer.json locales/en/auth.json token.go token main.tf"
    assert [name for name in f"{secret} {plain}".split() if is_credential(name)] == secret.split()


def test_stream_of_one_repeated_character_is_emitted_whole():
    """With a pattern that backtracks, this takes minutes."""
    stream = StreamRedactor()
    text = "*" * 8000 + "1"
    assert "".join(stream.redact_chunk(chunk) for chunk in (text, *"2" * 150, " ")) == text + "2" * 150 + " "
