"""Gets the uid and socket inode of a loopback TCP peer from the Linux kernel."""

import socket
import struct
import sys
from typing import NamedTuple

type Address = tuple[str, int]

_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_NLM_F_REQUEST = 1
_ALL_TCP_STATES = 0xFFFFFFFF
_INET_DIAG_NOCOOKIE = 0xFFFFFFFF
# inet_diag_req_v2 and inet_diag_msg from linux/inet_diag.h, each preceded by a netlink header.
_REQUEST_STRUCT = struct.Struct("=IHH8x BB2xI 4s16s16s4xII")
_REPLY_STRUCT = struct.Struct("=4xH10x 4x 4s44x 12xII")


class PeerCredentials(NamedTuple):
    """The owner and the inode of a client's socket."""

    uid: int
    inode: int


class PeerClosedError(Exception):
    """The client has closed its socket, so its user and its process are unknown."""


def get_peer_credentials(client_address: Address, server_address: Address) -> PeerCredentials | None:
    """Return the credentials of the client's socket, or None if they cannot be determined.

    Raise `PeerClosedError` if the socket is closed. Ports are reused, so the result is valid for the current
    connection only.
    """
    if sys.platform != "linux":
        return None
    client_host, client_port = client_address
    server_host, server_port = server_address
    ports = struct.pack("!HH", client_port, server_port)
    header = (_REQUEST_STRUCT.size, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST)
    hosts = (socket.inet_aton(client_host), socket.inet_aton(server_host))
    cookie = (_INET_DIAG_NOCOOKIE, _INET_DIAG_NOCOOKIE)
    request = _REQUEST_STRUCT.pack(*header, socket.AF_INET, socket.IPPROTO_TCP, _ALL_TCP_STATES, ports, *hosts, *cookie)
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as netlink_socket:
            netlink_socket.send(request)
            reply = netlink_socket.recv(1024, socket.MSG_DONTWAIT)
    except OSError:
        return None
    if len(reply) < _REPLY_STRUCT.size:
        return None
    message_type, reply_ports, uid, inode = _REPLY_STRUCT.unpack_from(reply)
    # If the connection does not exist, the kernel may describe a listener on that port.
    if message_type != _SOCK_DIAG_BY_FAMILY or reply_ports != ports:
        return None
    if not inode:
        raise PeerClosedError
    return PeerCredentials(uid, inode)
