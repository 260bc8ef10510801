"""The entry point of an actor process, whether the zygote forked it or it was started by exec."""

import os
import socket
import sys
import traceback
from typing import NoReturn

lazy from yak.actors.process.lifecycle import run_actor

_UNUSED_MODULES = (
    "click",  # with rich and pygments, for httpx's command line
    "h2",  # for httpcore's HTTP/2
    "opentelemetry",  # for the Copilot SDK's trace headers
    "sniffio",  # httpcore would search `sys.path` for it many times in each request
    "trio",  # actors run on asyncio
)


def block_unused_imports() -> None:
    """Make importing `_UNUSED_MODULES` fail at once. Libraries import them only if they are installed."""
    sys.modules.update(dict.fromkeys(_UNUSED_MODULES))  # type: ignore[arg-type]


def run_actor_process(descriptor: int) -> NoReturn:
    """Run an actor whose liveness socket is `descriptor`, and exit the process."""
    try:
        os.set_inheritable(descriptor, False)  # noqa: FBT003 (positional-only)
        liveness_socket = socket.socket(fileno=descriptor)
        # Before the slow imports, so that the host can kill a hung process.
        liveness_socket.sendall(b"%d\n" % os.getpid())
        run_actor(liveness_socket)
    except ConnectionError:
        pass  # the host died during the launch
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)  # threads of the Copilot SDK must not delay the exit


if __name__ == "__main__":
    block_unused_imports()
    run_actor_process(int(sys.argv[1]))
