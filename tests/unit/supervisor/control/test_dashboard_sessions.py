import pytest

from yak.supervisor.control.dashboard_sessions import MAX_SECRET_COUNT, DashboardSessions
from yak.wire.errors import YakError
from yak.wire.protocol.control import LOGIN_CODE_SECONDS


def test_login_code_is_valid_once_and_expires():
    now = [1000.0]
    sessions = DashboardSessions(lambda: now[0])
    used_code, expired_code = sessions.create_code().encode(), sessions.create_code().encode()
    now[0] += LOGIN_CODE_SECONDS - 1
    token = sessions.redeem_code(used_code).encode()
    assert [sessions.is_valid_token(secret) for secret in (token, used_code, expired_code, b"")] == [
        True,
        False,
        False,
        False,
    ]
    for code in used_code, token, b"":
        with pytest.raises(YakError, match="has been used"):
            sessions.redeem_code(code)
    now[0] += 1
    with pytest.raises(YakError, match="expired"):
        sessions.redeem_code(expired_code)


def test_oldest_login_code_is_invalidated_at_the_limit():
    sessions = DashboardSessions()
    oldest, second, *_ = [sessions.create_code().encode() for _ in range(MAX_SECRET_COUNT + 1)]
    assert sessions.is_valid_token(sessions.redeem_code(second).encode())
    with pytest.raises(YakError):
        sessions.redeem_code(oldest)
