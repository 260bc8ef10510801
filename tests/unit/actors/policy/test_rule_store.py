"""The file that holds an agent's rules."""

import codecs

import pytest

from yak.actors.policy.rule_store import MAX_STORED_RULE_COUNT, RuleStore
from yak.wire.errors import YakError


def test_rules_are_stored_once_in_order_in_a_private_file(tmp_path):
    assert RuleStore(tmp_path).add_rules(["b", "a", "b"]) == ["b", "a"]
    assert RuleStore(tmp_path).add_rules(["a", "c"]) == ["c"]
    RuleStore(tmp_path).remove_rules(["a"])
    assert RuleStore(tmp_path).list_rules() == ["b", "c"]
    assert (tmp_path / "policy_rules.json").stat().st_mode & 0o777 == 0o600


def test_file_with_bom_and_crlf_is_read(tmp_path):
    (tmp_path / "policy_rules.json").write_bytes(codecs.BOM_UTF8 + b'{"version": 1,\r\n"rules": ["git push"]}\r\n')
    assert RuleStore(tmp_path).list_rules() == ["git push"]


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b'{"version": 1, "rules": ["git pu',
        b'{"version": 1, "rules": ["\xff"]}',
        b'{"version": 1, "rules": [1]}',
        b'{"version": 2, "rules": ["git push"]}',
    ],
)
def test_unreadable_file_is_reported_allows_nothing_and_is_kept(tmp_path, content):
    path = tmp_path / "policy_rules.json"
    path.write_bytes(content)
    store = RuleStore(tmp_path)
    for operation in (store.list_rules, lambda: store.add_rules(["a"]), lambda: store.remove_rules(["a"])):
        with pytest.raises(YakError, match=f"{path} cannot be read"):
            operation()
    assert store.list_rules_or_none() == []
    assert path.read_bytes() == content


def test_rules_past_the_limit_are_refused_together(tmp_path):
    store = RuleStore(tmp_path)
    store.add_rules([f"tool t{index}" for index in range(MAX_STORED_RULE_COUNT - 1)])
    with pytest.raises(YakError, match=f"at most {MAX_STORED_RULE_COUNT}"):
        store.add_rules(["a", "b"])
    assert store.add_rules(["a"]) == ["a"]


@pytest.mark.parametrize("secret", ["ghp_" + "aB3dE5gH7jK9" * 3, "[yakd-redacted:TOKEN.3fa9c1]"])
def test_rule_with_a_secret_or_its_mask_is_refused(tmp_path, secret):
    with pytest.raises(YakError, match="secret"):
        RuleStore(tmp_path).add_rules(["git push", f"deploy {secret}"])
    assert RuleStore(tmp_path).list_rules() == []
