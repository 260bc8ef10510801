import time
from email.utils import formatdate

import httpx
import pytest

from yak.actors.backends.copilot.provider.failures import extract_error_detail, parse_retry_after


@pytest.mark.parametrize(
    ("value", "expected_seconds"),
    [("7", 7), ("0.5", 0.5), ("0", None), ("-1", None), ("nan", None), ("", None), (formatdate(0, usegmt=True), None)],
)
def test_retry_after_is_parsed(value, expected_seconds):
    assert parse_retry_after(httpx.Headers({"Retry-After": value})) == expected_seconds


def test_retry_after_date_is_relative_to_now(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1000)
    assert parse_retry_after(httpx.Headers({"Retry-After": formatdate(1090, usegmt=True)})) == 90


@pytest.mark.parametrize(
    ("body", "expected_detail"),
    [
        (
            b'{"error": {"code": "insufficient_quota", "type": "x", "message": "Pay\\nup"}}',
            "insufficient_quota: Pay up",
        ),
        (b'[{"error": {"code": 429, "message": "Exhausted"}}]', "Exhausted"),
        (b'{"error": "server busy"}', "server busy"),
        (b"<html>Bad Gateway</html>", ""),
        (b"no upstream\n", "no upstream"),
    ],
)
def test_error_detail_is_extracted(body, expected_detail):
    assert extract_error_detail(body) == expected_detail
