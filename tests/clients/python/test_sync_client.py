import os
import queue
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.clients.python.support import SCRIPTED, result, unix_only
from tests.support import TIMEOUT, assistant, user
from ullage_client import Client, Disconnected, Progress
from ullage_protocol.errors import Conflict, InvalidParams, NotFound, TooLarge, UllageError, from_wire
from ullage_protocol.framing import MAX_MESSAGE_BYTES
from ullage_protocol.methods import METHODS
from ullage_protocol.reminders import Rule


@pytest.fixture
def client():
    with Client() as client:
        yield client


@pytest.fixture
def scripted():
    with Client(command=SCRIPTED) as client:
        yield client


def heard(client):
    return [message.get("method") for message in client.call("heard")["messages"]]


def test_every_method_gives_its_result_model(client):
    for name, method in METHODS.items():
        # These need a model, a database or an agent under ullage, and have tests of their own.
        if not name.startswith(("agent/", "session/copy", "context/seen")):
            assert type(getattr(client, name.replace("/", "_"))(**method.example)) is method.result


def test_a_session_outlives_its_client():
    messages = [user("half an emoji: \ud83d"), assistant("Hello!")]
    with Client() as client:
        client.session_create(session_id="demo", format="anthropic", context_window=1000)
        assert client.session_append(session_id="demo", messages=messages).snapshot.context_window == 1000
    with Client() as client:
        assert client.session_get(session_id="demo").request["messages"] == messages


def test_memory_keeps_nothing():
    with Client(memory=True) as client:
        client.session_create(session_id="demo")
    with Client() as client:
        assert client.session_list().sessions == []


def test_nested_parameters_may_be_models_or_dicts(client):
    rule = {"trigger": "everyNTurns", "value": 2, "content": "Test \ud83d"}
    assert client.inject_check(rules=[Rule(**rule), rule], turn=2).reminders == ["Test \ud83d"] * 2


def test_errors_are_the_protocols_classes(client):
    with pytest.raises(NotFound, match="absent"):
        client.session_get(session_id="absent")
    client.session_create(session_id="demo")
    with pytest.raises(Conflict):
        client.session_append(session_id="demo", messages=[user("Hi")], expected_revision=99)
    with pytest.raises(InvalidParams, match="sesion_id"):
        client.session_get(sesion_id="demo")


def test_an_internal_error_is_not_taken_for_a_lost_server():
    assert not isinstance(from_wire({"code": -32603, "message": "Failed."}), Disconnected)


def test_a_request_that_the_server_cannot_parse_fails(client):
    nested = []
    for _ in range(300):
        nested = [nested]
    with pytest.raises(UllageError, match="deep"):
        client.call("context/count", {"request": nested})
    assert client.context_count(text="Hi").tokens > 0


@pytest.mark.parametrize("value", [float("nan"), b"bytes"])
def test_what_is_not_json_is_refused(scripted, value):
    with pytest.raises(InvalidParams):
        scripted.call("echo", {"value": value})
    assert heard(scripted) == ["heard"]


def test_large_messages_pass_up_to_the_limit(scripted):
    text = "x" * (32 << 20)
    assert scripted.call("echo", {"text": text})["text"] == text
    with pytest.raises(TooLarge):
        scripted.call("echo", {"text": "x" * MAX_MESSAGE_BYTES})


def test_threads_share_a_client(client):
    client.session_create(session_id="demo")

    def append(number):
        return client.session_append(session_id="demo", messages=[user(str(number))]).revision

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(append, range(64)))) == 64


@unix_only
def test_the_daemon_is_shared_and_relative_paths_are_ours(request_file, monkeypatch):
    monkeypatch.chdir(request_file.parent)
    with Client(daemon=True) as client:
        pid = client.daemon_status().pid
        assert client.context_count(path=request_file.name).tokens > 0
    assert result("daemon", "status")["pid"] == pid


def test_progress_arrives_in_order_and_only_when_asked_for(scripted):
    steps = []
    scripted.call("work", on_progress=steps.append)
    assert steps == [
        Progress("work", "begin", "Reading", None, None),
        Progress("work", "report", "Reading", None, 50),
        Progress("work", "end", "Reading", None, None),
    ]
    assert scripted.call("echo") == {}


@unix_only
def test_ctrl_c_cancels_the_call_and_leaves_the_client_usable(scripted):
    def interrupt_soon(step):
        if step.kind == "end":
            threading.Timer(0.05, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            scripted.call("stall", on_progress=interrupt_soon)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert heard(scripted) == ["stall", "$/cancelRequest", "heard"]


def test_a_dead_server_fails_this_call_and_later_ones(scripted):
    for method in ("die", "echo"):
        with pytest.raises(Disconnected, match="exited with status 1: out of luck"):
            scripted.call(method)


def test_a_server_that_babbles_or_is_missing_is_an_error(scripted, tmp_path):
    with pytest.raises(Disconnected, match="not JSON-RPC"):
        scripted.call("babble")
    with pytest.raises(Disconnected, match="Cannot start"):
        Client(command=[str(tmp_path / "absent")])


@unix_only
def test_closing_ends_the_server_and_calls_in_flight(scripted):
    pid = scripted.call("heard")["pid"]
    started = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        stalled = pool.submit(scripted.call, "stall", on_progress=lambda step: started.set())
        assert started.wait(TIMEOUT)
        scripted.close()
        assert isinstance(stalled.exception(TIMEOUT), Disconnected)
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_handlers_answer_the_server_and_may_call_it():
    def refuse(params):
        raise NotFound("No such model.")

    handlers = {
        "complete": lambda params: client.call("echo", params),
        "refuse": refuse,
        "crash": lambda params: {}["private"],
        "notJson": lambda params: object(),
    }
    with Client(command=SCRIPTED, handlers=handlers) as client:
        assert client.call("ask", {"method": "complete", "params": {"a": 1}})["result"] == {"a": 1}
        errors = {name: client.call("ask", {"method": name})["error"] for name in ("refuse", "crash", "notJson", "x")}
    assert [error["code"] for error in errors.values()] == [NotFound.code, -32603, -32603, -32601]
    assert "private" not in errors["crash"]["message"]


def test_notifications_keep_their_order_and_get_no_answer():
    told = queue.Queue()
    with Client(command=SCRIPTED, handlers={"told": told.put}) as client:
        client.call("tell", {"count": 50})
        assert [told.get(timeout=TIMEOUT)["number"] for _ in range(50)] == list(range(50))
        assert heard(client) == ["tell", "heard"]
