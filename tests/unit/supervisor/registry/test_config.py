import json

import pytest

from yak.supervisor.registry.config import read_config, write_config
from yak.wire.errors import ErrorCode, YakError
from yak.wire.settings import AgentSettings

REPOYAK_CONFIG = """{
  "hostId": "0123456789abcdef0123456789abcdef", "port": 5081, "persistentTasks": false, "Theme": {"Dark": true},
  "agents": [{"id": "cafe", "workspacePath": "/work/café", "persona": "margo", "model": null, "Colour": [1.5]}]
}"""


def parse_config(tmp_path, content):
    (tmp_path / "host.json").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_config(tmp_path / "host.json")


@pytest.mark.parametrize(
    "content",
    [
        REPOYAK_CONFIG,
        "\ufeff" + REPOYAK_CONFIG.replace("\n", "\r\n"),
        REPOYAK_CONFIG.encode("utf-16"),
        REPOYAK_CONFIG.replace("hostId", "HostID")
        .replace("agents", "Agents")
        .replace("workspacePath", "WORKSPACEPATH"),
    ],
)
def test_repoyak_config_parses_in_any_encoding_and_key_case(tmp_path, content):
    config = parse_config(tmp_path, content)
    assert (config.host_id, config.port, config.persistent) == ("0123456789abcdef" * 2, 5081, False)
    assert str(config.agents["cafe"].workspace) == "/work/café"
    assert config.agents["cafe"].settings == AgentSettings(persona="margo")
    assert config.catalogs == {"default": ["cafe"]}


def test_unknown_keys_survive_a_save_at_both_levels(tmp_path):
    config = parse_config(tmp_path, REPOYAK_CONFIG)
    write_config(tmp_path / "host.json", config)
    saved = json.loads((tmp_path / "host.json").read_bytes())
    assert saved["Theme"] == {"Dark": True}
    assert saved["agents"] == [{"id": "cafe", "workspacePath": "/work/café", "persona": "margo", "Colour": [1.5]}]
    assert read_config(tmp_path / "host.json") == config


def test_saved_config_opens_if_an_unknown_key_resembles_a_default(tmp_path):
    agent = {"id": "a", "workspacePath": "/a", "policy": "guarded", "polcy": "old"}
    config = parse_config(tmp_path, json.dumps({"port": None, "ports": [1], "agents": [agent]}))
    write_config(tmp_path / "host.json", config)
    assert read_config(tmp_path / "host.json") == config


def test_key_that_is_commented_out_or_beside_the_real_one_is_kept(tmp_path):
    other_keys = {"_policy": "open", "model2": "spare", "comment": "mine"}
    agent = {"id": "a", "workspacePath": "/a", "model": "main", **other_keys}
    assert parse_config(tmp_path, json.dumps({"agents": [agent]})).agents["a"].other_keys == other_keys


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ('{\n"port": 1\n"agents": []}', "line 3"),
        ("", "the file is empty"),
        ("// mine\n{}", "no comments"),
        ('{"port": 1,}', "comma"),
        (b'{\n"a": "caf\xe9"}', "line 2: the text is not UTF-8"),
        ("[]", "one JSON object"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        ('{"a": NaN}', "not a finite number"),
        ('{"port": 1, "Port": 2}', "'port' is given twice"),
        ('{"port": 70000}', "port: Expected `int` <= 65535"),
        ('{"formatVersion": 2, "agents": {}}', "version 2 is newer"),
        ('{"agents": [{"id": "a"}]}', "agents[0]: Object missing required field `workspacePath`"),
        ('{"agents": [{"id": "../a", "workspacePath": "/a"}]}', "agents[0].id"),
        ('{"agents": [{"id": "a", "workspacePath": "/a", "trust": "yes"}]}', "agents[0].trust"),
        ('{"agents": [{"id": "a", "workspacePath": "/a"}, {"id": "a", "workspacePath": "/b"}]}', "agents[1].id"),
        ('{"agents": [{"id": "a", "workspacePath": "/a", "polcy": "read-only"}]}', "agents[0].polcy: there is no"),
        ('{"agents": [{"id": "a", "workspacePath": "/a", "sandobx": true}]}', "write 'sandbox', or '_sandobx'"),
        ('{"agents": [{"id": "a", "workspacePath": "/a", "max-tokens": 5}]}', "write 'maxTokens'"),
        ('{"defaultModel": {"provider_url": "http://localhost"}}', "defaultModel.provider_url"),
        ('{"persistentTask": false}', "write 'persistentTasks'"),
        ('{"catalogs": {"team": ["ghost"]}}', "catalogs.team: 'ghost'"),
    ],
)
def test_invalid_config_is_refused_with_the_error_location(tmp_path, content, expected_message):
    with pytest.raises(YakError) as caught:
        parse_config(tmp_path, content)
    assert caught.value.error_code is ErrorCode.MISCONFIGURED
    assert expected_message in caught.value.message
    assert str(tmp_path / "host.json") in caught.value.message


def test_unknown_keys_of_the_default_model_survive_a_save(tmp_path):
    default_model = {"model": "new", "_model": "old", "Note": [1]}
    write_config(tmp_path / "host.json", parse_config(tmp_path, json.dumps({"defaultModel": default_model})))
    assert json.loads((tmp_path / "host.json").read_bytes())["defaultModel"] == default_model


def test_save_keeps_a_symlink_and_the_mode(tmp_path):
    config = parse_config(tmp_path, REPOYAK_CONFIG)
    (tmp_path / "host.json").chmod(0o640)
    (tmp_path / "link.json").symlink_to("host.json")
    write_config(tmp_path / "link.json", config)
    assert (tmp_path / "link.json").is_symlink()
    assert "formatVersion" in (tmp_path / "host.json").read_text()
    assert (tmp_path / "host.json").stat().st_mode & 0o777 == 0o640
