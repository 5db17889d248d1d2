import asyncio

import pytest

from tests.clients.python.support import SCRIPTED, unix_only
from tests.support import user
from ullage_client import AsyncClient, Disconnected
from ullage_protocol.errors import NotFound


@pytest.mark.parametrize("daemon", [False, pytest.param(True, marks=unix_only)])
async def test_calls_overlap(daemon):
    async with AsyncClient(daemon=daemon) as client:
        await client.session_create(session_id="demo")
        appends = (client.session_append(session_id="demo", messages=[user(f"{n}\udc00")]) for n in range(40))
        assert len({appended.revision for appended in await asyncio.gather(*appends)}) == 40
        with pytest.raises(NotFound):
            await client.session_get(session_id="absent")


async def test_cancelling_a_task_tells_the_server_and_spares_other_calls():
    steps = asyncio.Queue()
    async with AsyncClient(command=SCRIPTED) as client:
        stalled = asyncio.create_task(client.call("stall", on_progress=steps.put))
        assert (await steps.get()).title == "Reading"
        assert await client.call("echo", {"a": 1}) == {"a": 1}
        stalled.cancel()
        with pytest.raises(asyncio.CancelledError):
            await stalled
        stall, _, cancel, _ = (await client.call("heard"))["messages"]
    assert (cancel["method"], cancel["params"]) == ("$/cancelRequest", {"id": stall["id"]})


async def test_a_dead_server_fails_every_call():
    async with AsyncClient(command=SCRIPTED) as client:
        errors = await asyncio.gather(client.call("stall"), client.call("die"), return_exceptions=True)
    assert [type(error) for error in errors] == [Disconnected, Disconnected]


async def test_calls_need_an_open_client():
    client = AsyncClient(command=SCRIPTED)
    with pytest.raises(Disconnected, match="async with"):
        await client.session_list()
    async with client:
        pass
    with pytest.raises(Disconnected, match="closed"):
        await client.session_list()


async def test_handlers_answer_the_server():
    async def complete(params):
        return await client.call("echo", params)

    told = []
    handlers = {"complete": complete, "told": told.append, "crash": lambda params: 1 / 0}
    async with AsyncClient(command=SCRIPTED, handlers=handlers) as client:
        await client.call("tell", {"count": 3})
        assert (await client.call("ask", {"method": "complete", "params": {"a": 1}}))["result"] == {"a": 1}
        assert (await client.call("ask", {"method": "crash"}))["error"]["code"] == -32603
        assert (await client.call("ask", {"method": "unknown"}))["error"]["code"] == -32601
    assert told == [{"number": number} for number in range(3)]


async def test_the_server_can_cancel_a_handler():
    async with AsyncClient(command=SCRIPTED, handlers={"slow": lambda params: asyncio.Event().wait()}) as client:
        assert (await client.call("ask", {"method": "slow", "thenCancel": True}))["error"]["code"] == -32800
