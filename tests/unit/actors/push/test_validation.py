"""Validation is a pure function: no test here resolves a name or opens a connection."""

import pytest

from yak.actors.push.validation import validate_addresses, validate_config
from yak.wire.a2a.types import AuthenticationInfo, TaskPushNotificationConfig
from yak.wire.errors import YakError

BLOCKED_HOSTS = """169.254.169.254 169.254.0.1. 2852039166 0xa9fea9fe 0251.0376.0251.0376 169.254.43518
[fe80::1] [FEBF::1]
[::ffff:169.254.169.254] [::ffff:a9fe:a9fe] [::a9fe:a9fe] [64:ff9b::a9fe:a9fe] [2002:a9fe:a9fe::] [fd00:ec2::254]
100.100.100.200 168.63.129.16 0 0.0.0.0 [::] [::ffff:0.0.0.0] 224.0.0.1 [ff02::1] 255.255.255.255"""
ALLOWED_HOSTS = "127.0.0.1 localhost [::1] [::ffff:127.0.0.1] 10.0.0.7 [2001:db8::1] hooks.example.invalid"


@pytest.mark.parametrize("host", BLOCKED_HOSTS.split())
def test_validate_config_blocked_address_in_any_notation_raises(host):
    with pytest.raises(YakError, match="link-local"):
        validate_config(TaskPushNotificationConfig(f"http://{host}:8080/hook"))


@pytest.mark.parametrize("host", ALLOWED_HOSTS.split())
def test_validate_config_loopback_or_ordinary_host_passes(host):
    assert validate_config(TaskPushNotificationConfig(f"https://{host}/hook?a=b", token="a b")) is None


@pytest.mark.parametrize("blocked_address", ["169.254.169.254", "fe80::1%eth0"])
def test_validate_addresses_one_blocked_address_raises(blocked_address):
    with pytest.raises(YakError, match=blocked_address):
        validate_addresses(["192.0.2.1", blocked_address])


@pytest.mark.parametrize(
    "url",
    ["", "file:///a", "http://", "http://[", "http://a:99999", "http://u:p@a", "http://a/\r\n", "http://[fe80::1%25a]"],
)
def test_validate_config_malformed_url_raises(url):
    with pytest.raises(YakError, match="`url`"):
        validate_config(TaskPushNotificationConfig(url))


@pytest.mark.parametrize(
    "text", ["secret\r\nX-More: 1", "secret\n", "secret\0", "secret é", "secret ", "secret" * 2000]
)
def test_validate_config_invalid_header_value_raises_without_quoting_it(text):
    authentications = [AuthenticationInfo("Bearer", text), AuthenticationInfo(text, "a")]
    invalid_fields = [{"token": text}, *({"authentication": authentication} for authentication in authentications)]
    for fields in invalid_fields:
        with pytest.raises(YakError) as error:
            validate_config(TaskPushNotificationConfig("http://localhost/", **fields))
        assert "secret" not in error.value.message
