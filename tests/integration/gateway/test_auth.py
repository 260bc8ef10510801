import os
import socket
import subprocess
import sys

import pytest
from a2a import types
from google.protobuf import json_format

from tests.support.host import build_message
from yak.supervisor.gateway.auth import Authenticator, load_token
from yak.supervisor.gateway.peer_credentials import PeerClosedError, get_peer_credentials
from yak.wire.errors import YakError
from yak.wire.settings import HostOptions
from yak.wire.state.paths import HostPaths

OWNER_UID = 1000
PUBLIC_URL_OPTIONS = HostOptions(public_url="https://Yak.example/base")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux reports the uid of a TCP peer.")


@pytest.mark.parametrize(
    ("options", "headers", "peer_uid", "expected"),
    [
        (HostOptions(), {}, OWNER_UID, False),
        (HostOptions(), {}, OWNER_UID + 1, True),
        (HostOptions(), {}, 0, True),
        (HostOptions(), {}, None, True),
        (HostOptions(), {b"forwarded": b"for=a"}, OWNER_UID, True),
        (HostOptions(), {b"x-forwarded-for": b""}, OWNER_UID, True),
        (HostOptions(auth="token"), {}, OWNER_UID, True),
        (PUBLIC_URL_OPTIONS, {}, OWNER_UID, True),
    ],
)
def test_requires_token_except_for_direct_call_by_owner(options, headers, peer_uid, expected):
    assert Authenticator(options, 5080, "secret", OWNER_UID).requires_token(headers, peer_uid) is expected


@pytest.mark.parametrize(
    "headers",
    [
        {b"host": b"LOCALHOST:5080", b"origin": b"http://localhost:5080"},
        {b"host": b"[::1]"},
        {b"host": b"yak.example", b"origin": b"https://yak.example"},
        {b"host": b"localhost", b"sec-fetch-site": b"cross-site", b"sec-fetch-dest": b"document"},
    ],
)
def test_check_same_origin_own_host_is_accepted(headers):
    assert Authenticator(PUBLIC_URL_OPTIONS, 5080, "secret", OWNER_UID).check_same_origin(headers) is None


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {b"host": b"localhost.other.example:5080"},
        {b"host": b"localhost:5080@other.example"},
        {b"host": b"localhost", b"origin": b"null"},
        {b"host": b"localhost", b"origin": b"http://localhost:3000"},
        {b"host": b"yak.example", b"origin": b"http://yak.example"},
        {b"host": b"localhost", b"sec-fetch-site": b"cross-site", b"sec-fetch-dest": b"image"},
    ],
)
def test_check_same_origin_other_site_is_rejected(headers):
    with pytest.raises(YakError, match="another site"):
        Authenticator(PUBLIC_URL_OPTIONS, 5080, "secret", OWNER_UID).check_same_origin(headers)


def test_load_token_creates_private_file_and_rejects_invalid_one(tmp_path):
    paths = HostPaths.locate(None, None, {"YAK_HOME": str(tmp_path)})
    token = load_token(paths)
    assert (load_token(paths), paths.token_file.stat().st_mode & 0o777) == (token, 0o600)
    paths.token_file.write_bytes(b"\xef\xbb\xbf%b\r\n" % token.encode())
    assert load_token(paths) == token
    paths.token_file.write_text("\n")
    with pytest.raises(YakError, match="no token"):
        load_token(paths)
    paths.token_file.chmod(0o644)
    with pytest.raises(YakError, match="Other users"):
        load_token(paths)


@linux_only
def test_peer_credentials_exist_only_for_open_connection():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server_address = listener.getsockname()
        with socket.create_connection(server_address) as client:
            client_address = client.getsockname()
            assert get_peer_credentials(client_address, server_address) == (
                os.geteuid(),
                os.fstat(client.fileno()).st_ino,
            )
        with pytest.raises(PeerClosedError):
            get_peer_credentials(client_address, server_address)
        assert get_peer_credentials(server_address, ("127.0.0.1", 1)) is None


OTHER_USER_SCRIPT = """
import encodings.idna, http.client, os, sys
os.setuid(65534)
for path, headers in ("/catalog", {}), ("/healthz", {}), ("/catalog", {"Authorization": "Bearer " + input()}):
    connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
    connection.request("GET", path, headers=headers)
    print(connection.getresponse().status)
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can act as another user.")
def test_request_by_other_user_requires_token(echo_host):
    token = (echo_host.state_directory / "token").read_text()
    command = [sys.executable, "-c", OTHER_USER_SCRIPT, str(echo_host.port)]
    assert subprocess.check_output(command, input=token, text=True).split() == ["401", "200", "200"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "other.example"}, 403),
        ({"origin": "https://other.example"}, 403),
        ({"content-type": "text/plain"}, 415),
        ({"x-forwarded-for": "192.0.2.1"}, 401),
    ],
)
def test_rejected_send_creates_no_task(echo_host, headers, status):
    body = {"message": build_message("a" * 2_000_000, contextId="refused")}
    assert echo_host.http.post("/agents/echo/message:send", json=body, headers=headers).status_code == status
    assert echo_host.http.get("/agents/echo/tasks?contextId=refused").json()["tasks"] == []


@pytest.mark.parametrize("flags", [("--auth", "token"), ("--public-url", "https://yak.example")])
def test_required_token_protects_all_routes_except_health(unstarted_host, flags):
    host = unstarted_host.start(*flags)
    host.add_agent("protected", "--backend", "echo")
    assert host.http.get("/healthz").json() == {"status": "ok"}
    for path in ("/catalog", "/agents/protected", "/agents/protected/tasks", "/agents/absent"):
        for headers in ({}, {"authorization": "Bearer wrong"}):
            response = host.http.get(path, headers=headers)
            assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")

    host.http.headers["authorization"] = f"bearer {host.run_program('yakctl', 'token').stdout.strip()}"
    card = json_format.Parse(host.http.get("/agents/protected").text, types.AgentCard())
    assert list(card.security_requirements[0].schemes) == list(card.security_schemes) == ["bearer"]
    base_url = flags[1] if flags[0] == "--public-url" else host.url
    assert card.supported_interfaces[0].url == f"{base_url}/agents/protected"
    assert host.http.get("/agents/protected/tasks").status_code == 200
