"""The program that an agent starts as a stdio MCP server: it copies its standard streams to and from a Unix socket.

With `--`, a header line and a command, it runs that command, and sends only the header and its output to the socket.
It runs with `python -I -S`, and imports only built-in modules to start quickly. An `@` starts an abstract address.
"""

import _socket
import _thread
import os
import sys
lazy import subprocess


def _copy_until_closed(source: int, destination: int) -> None:
    try:
        while chunk := os.read(source, 1 << 16):
            while chunk:
                chunk = chunk[os.write(destination, chunk) :]
    finally:
        os._exit(0)


def _connect_socket(address: str) -> int:
    connection = _socket.socket(_socket.AF_UNIX)
    connection.connect(f"\0{address[1:]}" if address.startswith("@") else address)
    return connection.detach()


def run_relay(address: str) -> None:
    """Copy in both directions until either side closes."""
    descriptor = _connect_socket(address)
    _thread.start_new_thread(_copy_until_closed, (0, descriptor))
    _copy_until_closed(descriptor, 1)


def run_filter(address: str, header: str, command: list[str]) -> None:
    """Run `command` on this program's stdin, send `header` and its output to `address`, and print the reply."""
    descriptor = _connect_socket(address)
    os.write(descriptor, f"{header}\n".encode())
    process = subprocess.Popen(command, stdout=descriptor)

    def end_output() -> None:
        process.wait()
        connection = _socket.socket(fileno=descriptor)
        connection.shutdown(_socket.SHUT_WR)
        connection.detach()

    _thread.start_new_thread(end_output, ())
    _copy_until_closed(descriptor, 1)


if __name__ == "__main__":
    try:
        if sys.argv[2:3] == ["--"]:
            run_filter(sys.argv[1], sys.argv[3], sys.argv[4:])
        else:
            run_relay(sys.argv[1])
    except OSError as error:
        print(f"yakd's tool server gave no result: {error}", file=sys.stderr)
        sys.exit(2)
