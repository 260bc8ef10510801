"""h11 is the reference for both directions, since it serves every request that is not plain."""

import itertools

import h11
import pytest

from yak.supervisor.gateway.plain_requests import ResponseEncoder, parse_plain_request

MAX_HEAD_LENGTH = 16 * 1024
REQUEST = b"POST /a?b=c HTTP/1.1\r\nHost: localhost\r\nX-Empty:\r\nAccept:  a, b \r\nContent-Length: 2\r\n\r\n{}"


def assert_h11_agrees(data):
    request = parse_plain_request(data, MAX_HEAD_LENGTH)
    if request is None:
        return
    connection = h11.Connection(h11.SERVER)
    connection.receive_data(data[: request.head_length])
    expected = connection.next_event()
    assert (request.method.encode(), request.target) == (expected.method, expected.target)
    assert request.headers == list(expected.headers)
    assert request.body_length == int(dict(expected.headers).get(b"content-length", 0))
    assert connection.trailing_data[0] == b""


def test_plain_request_is_parsed():
    request = parse_plain_request(REQUEST, MAX_HEAD_LENGTH)
    assert (request.method, request.target, request.body_length) == ("POST", b"/a?b=c", 2)
    assert REQUEST[request.head_length :] == b"{}"
    assert_h11_agrees(REQUEST)


def test_h11_agrees_after_any_single_byte_change():
    for index in range(len(REQUEST)):
        assert_h11_agrees(REQUEST[:index] + REQUEST[index + 1 :])
        for value in range(256):
            assert_h11_agrees(REQUEST[:index] + bytes([value]) + REQUEST[index:])
            assert_h11_agrees(REQUEST[:index] + bytes([value]) + REQUEST[index + 1 :])


def test_h11_agrees_on_generated_headers():
    alphabet = [b"\r\n", b"\n", b"\r", b" ", b"\t", b":", b"1", b"Content-Length"]
    for pieces in itertools.product(alphabet, repeat=5):
        assert_h11_agrees(b"GET / HTTP/1.1\r\nHost: localhost\r\nA:%b\r\n\r\n" % b"".join(pieces))


@pytest.mark.parametrize(
    "header",
    [
        b"Host: other",
        b"Content-Length: 2",
        b"Transfer-Encoding: chunked",
        b"Expect: 100-continue",
        b"Upgrade: h2c",
        b"Connection: close",
        b"A: b\r\n folded",
        b"A: " + b"b" * MAX_HEAD_LENGTH,
    ],
    ids=lambda header: header[:20].decode(),
)
def test_request_with_special_header_is_not_plain(header):
    assert parse_plain_request(REQUEST.replace(b"X-Empty:", header), MAX_HEAD_LENGTH) is None


@pytest.mark.parametrize(
    "data",
    [
        REQUEST[:30],
        REQUEST.replace(b"POST", b"HEAD"),
        REQUEST.replace(b"1.1", b"1.0"),
        REQUEST.replace(b"Host", b"Other"),
        REQUEST.replace(b": 2", b": " + b"0" * 21),
    ],
)
def test_incomplete_or_unusual_request_is_not_plain(data):
    assert parse_plain_request(data, MAX_HEAD_LENGTH) is None


@pytest.mark.parametrize(
    ("status_code", "headers", "chunks"),
    [
        (200, [(b"content-length", b"4")], [b"ab", b"cd"]),
        (202, [(b"Content-Length", b"0")], []),
        (200, [(b"content-type", b"text/event-stream")], [b"a" * 26, b"b"]),
        (204, [], []),
        (304, [(b"content-length", b"4")], []),
    ],
)
def test_response_has_the_bytes_that_h11_sends(status_code, headers, chunks):
    connection = h11.Connection(h11.SERVER)
    connection.receive_data(REQUEST)
    connection.next_event()
    events = [h11.Response(status_code=status_code, headers=headers), *map(h11.Data, chunks), h11.EndOfMessage()]
    encoder = ResponseEncoder()
    writes = [encoder.encode_head(status_code, headers), *map(encoder.encode_body, chunks), encoder.encode_end()]
    expected = b"".join(map(connection.send, events))
    if status_code == 204:
        expected = expected.replace(b"Transfer-Encoding: chunked\r\n", b"")  # RFC 9112 forbids it.
    assert b"".join(writes).lower() == expected.lower()
    assert encoder.is_reusable


@pytest.mark.parametrize("header", [(b"content-length", b"2"), (b"connection", b"close")])
def test_short_body_or_close_header_ends_the_connection(header):
    encoder = ResponseEncoder()
    encoder.encode_head(200, [header])
    encoder.encode_body(b"a")
    encoder.encode_end()
    assert not encoder.is_reusable


def test_body_over_content_length_is_refused():
    encoder = ResponseEncoder()
    encoder.encode_head(200, [(b"content-length", b"1")])
    with pytest.raises(ValueError, match="exceeds"):
        encoder.encode_body(b"ab")


@pytest.mark.parametrize("value", [b"a\r\nb: c", b"a\nb", b"a\rb"])
def test_line_break_in_response_header_is_refused(value):
    with pytest.raises(ValueError, match="line break"):
        ResponseEncoder().encode_head(200, [(b"location", value)])
