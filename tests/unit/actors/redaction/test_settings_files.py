import json

import pytest

from tests.support.host import create_repository, run_git, write_files
from yak.actors.redaction.redactor import Redactor
from yak.actors.redaction.sources import SecretSource
from yak.actors.watching.change_log import MIN_FILE_COUNT, close_watchers, watch_large_tree

VALUE = "made" + "Up7Value42xq"
SETTINGS_FILES = {
    "local_settings.py": f"SECRET_KEY = '{VALUE}'\n",
    "instance/config.py": f'DATABASE_URL = "postgres://app:{VALUE}@db/app"\n',
    "wp-config.php": f"<?php define( 'DB_PASSWORD', '{VALUE}' );",
    "config/prod.secret.exs": f'config :app, password: "{VALUE}"',
    "config/database.yml": f"development:\r\n  password: {VALUE}\r\n",
    "docker-compose.override.yml": f"services:\n  db:\n    environment:\n      - DB_PASSWORD={VALUE}\n",
    ".mcp.json": json.dumps({"mcpServers": {"a": {"headers": {"Authorization": f"Bearer {VALUE}"}}}}),
    ".claude/settings.local.json": json.dumps({"env": {"API_KEY": VALUE}}),
    "api/appsettings.Development.json": "\ufeff" + json.dumps({"ApiKey": VALUE}),
    "android/local.properties": f"apiKey={VALUE}\n",
    "mise.local.toml": f"[env]\nTOKEN = '{VALUE}'\n",
}


def is_masked(redactor, text):
    redactor.refresh(include_history=False)
    return redactor.redact(text) != text


@pytest.mark.parametrize("path", SETTINGS_FILES)
def test_secret_is_masked_once_its_settings_file_is_ignored(tmp_path, path):
    run_git(tmp_path, "init", "-q")
    write_files(tmp_path, {path: SETTINGS_FILES[path]})
    redactor = Redactor(tmp_path)
    assert not is_masked(redactor, VALUE)
    assert not SecretSource(tmp_path).has_secret_files()

    write_files(tmp_path, {".gitignore": path})
    assert is_masked(redactor, VALUE)
    assert SecretSource(tmp_path).has_secret_files()


@pytest.mark.parametrize("file_count", [0, MIN_FILE_COUNT], ids=["scanned", "watched"])
def test_new_value_of_a_known_settings_file_is_masked(tmp_path, request, file_count):
    request.addfinalizer(close_watchers)
    run_git(tmp_path, "init", "-q")
    write_files(tmp_path, {".gitignore": "", "a/config.ini": "", "local.ini": f"token = {VALUE}"})
    watch_large_tree(tmp_path, file_count)
    redactor = Redactor(tmp_path)
    assert not is_masked(redactor, VALUE)
    (tmp_path / ".gitignore").write_text("*.ini")
    assert is_masked(redactor, VALUE)
    (tmp_path / "a/config.ini").write_text(f"token = {VALUE[::-1]}")
    assert is_masked(redactor, VALUE[::-1])


def test_submodule_decides_which_of_its_files_are_ignored(tmp_path):
    library = create_repository(tmp_path / "app/library", {".gitignore": "config.ini", "settings.py": "TOKEN = 1"})
    run_git(library.parent, "init", "-q")
    run_git(library.parent, "add", "library")
    write_files(library, {"config.ini": f"password = {VALUE}"})
    assert is_masked(Redactor(library.parent), VALUE)


def test_expressions_words_and_copies_of_tracked_files_are_not_masked(tmp_path):
    tracked_files = {"config.yml": "password: password123", ".gitignore": "local*\ntarget/\nconfig.yml"}
    ignored_files = {
        "local_settings.py": "SECRET_KEY = load_key2()\nPASSWORD = os.environ['DB_PW']\nTOKEN = 'access_token'\n",
        "local.yml": "cache_key: node18modules\ncommit: 0a1b2c3d4e5f6a7b\npassword: ${DB_PASSWORD}\n",
        "target/classes/config.yml": tracked_files["config.yml"],
    }
    workspace = create_repository(tmp_path / "app")
    write_files(workspace, tracked_files | ignored_files)
    run_git(workspace, "add", "--force", *tracked_files)
    assert not is_masked(Redactor(workspace), "\n".join(ignored_files.values()))
