import json
import os
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.host import create_repository, run_git
from yak.supervisor.registry.registry import AgentRegistry
from yak.supervisor.registry.validation import derive_agent_id, is_valid_name
from yak.wire.errors import ErrorCode, YakError
from yak.wire.settings import AgentSettings
from yak.wire.state.paths import HostPaths


@pytest.fixture
def open_registry(tmp_path):
    def create_registry(name="host", env=(), **options):
        paths = HostPaths.locate(tmp_path / f"{name}.json", None)
        return stack.enter_context(
            closing(AgentRegistry(paths, {"HOME": str(tmp_path / "u/me"), **dict(env)}, **options))
        )

    with ExitStack() as stack:
        yield create_registry


@pytest.fixture
def registry(open_registry):
    return open_registry()


@pytest.fixture
def make_directory(tmp_path):
    def create_directory(name):
        (tmp_path / name).mkdir(parents=True, exist_ok=True)
        return tmp_path / name

    return create_directory


def add_agent(registry, path, id=None, catalog=None, **settings):
    return registry.add(path, id, catalog, settings)


@contextmanager
def assert_refused(error_code, expected_message):
    with pytest.raises(YakError, match=expected_message) as caught:
        yield
    assert caught.value.error_code is error_code


@pytest.mark.parametrize(
    ("name", "id"),
    [
        ("AI Catalog", "ai-catalog"),
        ("café", "cafe"),
        ("cafe\u0301s", "cafes"),
        ("Straße_Ørsted.Łódź", "strasse-orsted-lodz"),
        ("x" * 63 + " long", "x" * 63),
    ],
)
def test_agent_id_is_derived_from_directory_name(name, id):
    assert derive_agent_id(name) == id


@given(st.text(max_size=200))
def test_any_directory_name_yields_a_valid_id_or_an_error(name):
    try:
        assert is_valid_name(derive_agent_id(name))
    except YakError as error:
        assert "--id" in error.message


def test_underivable_id_requires_a_valid_explicit_id(registry, make_directory):
    with assert_refused(ErrorCode.INVALID_PARAMS, "--id"):
        add_agent(registry, make_directory("日本語"))
    for id in ("", "Big", "a--b", "../a", "a\n", "a" * 65):
        with assert_refused(ErrorCode.INVALID_PARAMS, "cannot be an agent id"):
            add_agent(registry, make_directory("日本語"), id)
    assert add_agent(registry, make_directory("日本語"), "japanese") == registry.get("japanese")


def test_reopened_registry_keeps_its_state_without_rewriting_the_file(open_registry, make_directory, tmp_path):
    first = open_registry(port=6000)
    add_agent(first, make_directory("a"), catalog="team", backend="echo", passEnv=["CI"])
    before = (tmp_path / "host.json").stat()
    second = open_registry(port=6000)
    second.update("a", {"backend": "echo"}, "team")
    assert (second.host_id, second.agents, second.list_agent_catalogs("a")) == (first.host_id, first.agents, ["team"])
    assert os.path.samestat(before, (tmp_path / "host.json").stat())


def test_port_precedence_is_flag_then_file_then_environment(open_registry):
    assert open_registry(env={"YAK_PORT": "7000"}).port == 7000
    assert open_registry().port == 5080
    assert open_registry(env={"YAK_PORT": "7000"}, port=6000).port == 6000
    assert open_registry(env={"YAK_PORT": "7000"}).port == 6000


def test_initial_path_is_registered_only_in_a_new_registry(open_registry, make_directory, tmp_path, caplog):
    with assert_refused(ErrorCode.NOT_FOUND, "does not exist"):
        open_registry(initial_path=tmp_path / "missing")
    assert list(open_registry(initial_path=make_directory("a")).agents) == ["a"]
    assert list(open_registry(initial_path=make_directory("b")).agents) == ["a"]
    assert "yakctl add" in caplog.text


def test_duplicate_ids_and_paths_are_refused_even_through_a_symlink(registry, make_directory, tmp_path):
    agent = add_agent(registry, make_directory("a"))
    (tmp_path / "link").symlink_to(make_directory("a"))
    assert registry.find_by_workspace(tmp_path / "link") == agent
    with assert_refused(ErrorCode.CONFLICT, "already registered as a"):
        add_agent(registry, tmp_path / "link", "b")
    with assert_refused(ErrorCode.CONFLICT, "--id"):
        add_agent(registry, make_directory("other/a"))


def test_catalog_changes_affect_only_membership(registry, make_directory):
    agent = add_agent(registry, make_directory("a"), persona="margo")
    assert add_agent(registry, make_directory("a"), catalog="team") == agent
    assert registry.list_agent_catalogs("a") == ["default", "team"]
    with assert_refused(ErrorCode.CONFLICT, "yakctl set a"):
        add_agent(registry, make_directory("a"), catalog="team", persona="other")
    registry.leave_catalog("a", "team")
    assert (registry.list_members("team"), registry.get("a")) == ([], agent)
    with assert_refused(ErrorCode.NOT_FOUND, "not in the catalog"):
        registry.leave_catalog("a", "team")
    with assert_refused(ErrorCode.NOT_FOUND, "default, team"):
        registry.list_members("ghost")
    registry.remove("a")
    assert registry.list_members("default") == []
    with assert_refused(ErrorCode.NOT_FOUND, "yakctl list"):
        registry.get("a")


@pytest.mark.parametrize("variable", ["YAK_ALLOWED_ROOTS", "REPOAGENT_ALLOWED_ROOTS"])
def test_allowed_roots_apply_to_symlink_targets(open_registry, make_directory, variable):
    registry = open_registry(env={variable: f"/nowhere; {make_directory('in')};"})
    (make_directory("in") / "link").symlink_to(make_directory("out"))
    add_agent(registry, make_directory("in/a"))
    for path in (make_directory("in") / "link", make_directory("in-not"), make_directory("in") / "../out"):
        with assert_refused(ErrorCode.FORBIDDEN, variable):
            add_agent(registry, path)
    with assert_refused(ErrorCode.MISCONFIGURED, "absolute paths"):
        open_registry(env={variable: "code"})


def test_invalid_workspace_paths_are_refused(open_registry, make_directory, tmp_path):
    registry = open_registry("holder/host")
    for path in (Path("/"), make_directory("u/me"), make_directory("u")):
        with assert_refused(ErrorCode.FORBIDDEN, "home directory"):
            add_agent(registry, path)
    with assert_refused(ErrorCode.FORBIDDEN, "state directory"):
        add_agent(registry, make_directory("holder"))
    (tmp_path / "file").touch()
    with assert_refused(ErrorCode.INVALID_PARAMS, "not a directory"):
        add_agent(registry, tmp_path / "file")
    with assert_refused(ErrorCode.INVALID_PARAMS, r"caf\\xe9' is not valid UTF-8"):
        add_agent(registry, tmp_path / os.fsdecode(b"caf\xe9"))
    assert not registry.agents


def test_nested_workspace_must_be_a_repository_or_worktree(registry, make_directory, tmp_path):
    outer = create_repository(tmp_path / "outer")
    run_git(outer, "worktree", "add", "--detach", "tree")
    add_agent(registry, make_directory("outer/plain"))
    add_agent(registry, outer / "tree")
    with assert_refused(ErrorCode.CONFLICT, "yakctl remove plain"):
        add_agent(registry, outer)
    registry.remove("plain")
    add_agent(registry, outer)
    with assert_refused(ErrorCode.CONFLICT, "inside the workspace of outer"):
        add_agent(registry, outer / "plain")
    assert add_agent(registry, create_repository(outer / "inner")).id == "inner"


def test_workspace_has_one_owner_across_hosts_even_when_recreated(open_registry, make_directory):
    first, second = open_registry("first"), open_registry("second")
    add_agent(first, make_directory("a"))
    first.claim_workspace("a")
    with assert_refused(ErrorCode.CONFLICT, "Another host"):
        add_agent(second, make_directory("a"))
    make_directory("a").rmdir()
    with assert_refused(ErrorCode.NOT_FOUND, "does not exist"):
        first.claim_workspace("a")
    make_directory("a")
    first.claim_workspace("a")
    with assert_refused(ErrorCode.CONFLICT, "Another host"):
        add_agent(second, make_directory("a"))
    first.remove("a")
    assert add_agent(second, make_directory("a")).id == "a"


def test_invalid_workspace_in_config_fails_only_its_own_claim(open_registry, make_directory, tmp_path):
    paths = {
        "good": make_directory("a"),
        "twin": make_directory("a"),
        "inner": make_directory("a/b"),
        "gone": tmp_path / "x",
        "win": "D:\\a",
    }
    agents = [{"id": id, "workspacePath": str(path)} for id, path in paths.items()]
    (tmp_path / "host.json").write_text(json.dumps({"agents": agents}))
    registry = open_registry()
    for id, expected_message in {
        "twin": "as good",
        "inner": "inside",
        "gone": "not exist",
        "win": "not an absolute",
    }.items():
        with pytest.raises(YakError, match=expected_message):
            registry.claim_workspace(id)
    registry.claim_workspace("good")


def test_workspace_replaced_by_a_symlink_is_refused(registry, make_directory):
    workspace = add_agent(registry, make_directory("a")).workspace
    workspace.rmdir()
    workspace.symlink_to(make_directory("b"))
    with assert_refused(ErrorCode.CONFLICT, "now leads to"):
        registry.claim_workspace("a")
    with assert_refused(ErrorCode.UNAVAILABLE, "has moved"):
        registry.require_workspace("a")


def test_agent_can_follow_a_parent_directory_that_left_a_symlink(registry, make_directory, tmp_path):
    add_agent(registry, make_directory("code/a"))
    (tmp_path / "code").symlink_to((tmp_path / "code").rename(tmp_path / "moved"))
    with assert_refused(ErrorCode.UNAVAILABLE, "has moved"):
        registry.require_workspace("a")
    with assert_refused(ErrorCode.CONFLICT, "yakctl move a .*moved/a`.$"):
        registry.claim_workspace("a")
    assert registry.find_moved_agent(tmp_path / "moved/a").id == "a"
    assert registry.move_workspace("a", tmp_path / "moved/a").workspace == tmp_path / "moved/a"


def test_settings_are_updated_reset_and_validated(registry, make_directory):
    add_agent(registry, make_directory("a"), persona="margo", pull=True)
    assert registry.update("a", {"persona": None, "model": "m"}).settings == AgentSettings(model="m", pull=True)
    for changes, expected_message in [({"colour": 1}, "no setting 'colour'"), ({"turnTimeout": 0}, "turnTimeout")]:
        with assert_refused(ErrorCode.INVALID_PARAMS, expected_message):
            registry.update("a", changes)


def test_provider_key_is_cleared_when_provider_url_changes(registry, make_directory):
    add_agent(registry, make_directory("a"), providerUrl="http://one.test", providerKeyEnv="ONE", providerType="azure")
    assert registry.update("a", {"providerUrl": "http://one.test", "model": "m"}).settings.provider_key_env == "ONE"
    moved = registry.update("a", {"providerUrl": "http://two.test"})
    assert moved.settings == AgentSettings(model="m", provider_url="http://two.test")
    assert (
        registry.update("a", {"providerUrl": "http://b.test", "providerKeyEnv": "B"}).settings.provider_key_env == "B"
    )


def test_failed_save_changes_nothing_and_releases_the_lock(registry, make_directory, tmp_path):
    agent = add_agent(registry, make_directory("a"))
    (tmp_path / "host.json").unlink()
    (tmp_path / "host.json").mkdir()
    for change in (lambda: add_agent(registry, make_directory("b")), lambda: registry.remove("a")):
        with assert_refused(ErrorCode.MISCONFIGURED, "host.json"):
            change()
    assert registry.agents == {"a": agent}
    (tmp_path / "host.json").rmdir()
    assert add_agent(registry, make_directory("b")).id == "b"


def test_manual_edit_of_config_is_never_overwritten(registry, open_registry, make_directory, tmp_path):
    (tmp_path / "host.json").write_text('{"port": 6000}')
    with assert_refused(ErrorCode.CONFLICT, "was edited"):
        add_agent(registry, make_directory("a"))
    (tmp_path / "host.json").write_text('{"port": ')
    with assert_refused(ErrorCode.MISCONFIGURED, "line 1"):
        open_registry()
    assert (tmp_path / "host.json").read_text() == '{"port": '
