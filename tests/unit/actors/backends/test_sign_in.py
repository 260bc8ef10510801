"""The choice of a GitHub token and the description of a failed sign-in. Every token is made up."""

import pytest

from yak.actors.backends.copilot.sign_in import describe_sign_in_failure, select_token
from yak.wire.providers.credentials import COPILOT_CREDENTIAL, store_key
from yak.wire.state.paths import CREDENTIALS_FILE_VARIABLE


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({"COPILOT_GITHUB_TOKEN": " ", "GH_TOKEN": ""}, None),
        ({"COPILOT_GITHUB_TOKEN": "a\n", "GH_TOKEN": "b"}, ("COPILOT_GITHUB_TOKEN", "a", True)),
        ({"GH_TOKEN": "b", "GITHUB_TOKEN": "c"}, ("GH_TOKEN", "b", False)),
        ({"GH_TOKEN": "ghp_b", "GITHUB_TOKEN": "gho_c"}, ("GITHUB_TOKEN", "gho_c", False)),
    ],
)
def test_only_the_copilot_variable_overrides_a_login(env, expected):
    assert select_token(env) == expected


def test_stored_token_ranks_between_the_copilot_variable_and_a_shared_one(tmp_path):
    env = {CREDENTIALS_FILE_VARIABLE: str(tmp_path / "keys"), "GH_TOKEN": "shared"}
    store_key(COPILOT_CREDENTIAL, "stored", env)
    assert select_token(env).value == "stored"
    assert select_token(env, includes_stored_token=False).value == "shared"
    assert select_token(env | {"COPILOT_GITHUB_TOKEN": "own"}).value == "own"


def test_failure_has_the_runtime_message_and_the_working_token_type_but_not_the_token():
    message = describe_sign_in_failure("Bad credentials\nghp_madeup.", {"GITHUB_TOKEN": "ghp_madeup"})
    assert "reports: Bad credentials ***. The token in GITHUB_TOKEN is a classic one." in message
    assert "github_pat_" in message
    assert "Copilot Requests" in message
    assert "COPILOT_OFFLINE" in describe_sign_in_failure(None, {"COPILOT_OFFLINE": "true"})
