import tempfile
from contextlib import closing

import anyio
import pytest

from yak.wire.protocol.sockets import AsyncSocket, PeerDisconnectedError, SendBufferFullError

pytestmark = [pytest.mark.anyio, pytest.mark.event_loops("asyncio", "trio")]


@pytest.fixture
def address():
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        yield f"ipc://{directory}/socket"


async def test_a_burst_arrives_whole_and_in_order_while_both_sides_send(address):
    count, echoed = 20_000, []
    with (
        closing(AsyncSocket.bind_router(address)) as router,
        closing(AsyncSocket.connect_dealer(address, b"peer")) as dealer,
    ):

        async def echo_messages():
            while True:
                for peer, body in await router.receive():
                    router.send(body.bytes, peer.bytes)

        async def send_burst():
            for number in range(count):
                dealer.send(b"%d" % number)
                if number % 97 == 0:
                    await anyio.sleep(0)

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(echo_messages)
            tasks.start_soon(send_burst)
            with anyio.fail_after(30):
                while len(echoed) < count:
                    echoed += [int(body.bytes) for (body,) in await dealer.receive()]
            tasks.cancel_scope.cancel()
    assert echoed == list(range(count))


async def test_sending_to_an_unknown_peer_is_an_error_and_not_a_silent_drop(address):
    with closing(AsyncSocket.bind_router(address)) as router, pytest.raises(PeerDisconnectedError):
        router.send(b"lost", b"nobody")


async def test_send_to_peer_that_does_not_read_raises_buffer_full(address):
    with (
        closing(AsyncSocket.bind_router(address, backlog=4)) as router,
        closing(AsyncSocket.connect_dealer(address, b"peer")) as dealer,
    ):
        dealer.send(b"hello")
        await router.receive()
        with pytest.raises(SendBufferFullError):
            for _ in range(5000):
                router.send(bytes(10_000), b"peer")
