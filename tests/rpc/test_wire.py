"""Odd input over raw pipes."""

import json
import signal
import subprocess
import sys
import threading
import time

import pytest

from tests.stand_ins.transcripts import long_pi_transcript
from tests.support import SERVE, user

COUNT = {"jsonrpc": "2.0", "id": 7, "method": "context/count", "params": {"text": "hello"}}
COUNTED = {"jsonrpc": "2.0", "id": 7, "result": {"tokens": 1}}


@pytest.fixture(params=["lines", "headers"])
def either(request, start_server):
    return request.getfixturevalue("headed") if request.param == "headers" else start_server()


@pytest.fixture
def headed(start_server):
    server = start_server(headers=True)
    server.call("initialize", capabilities={})
    return server


def patched(code):
    """A server whose `context/count` runs `code` first."""
    script = (
        "import os, sys\nfrom ullage_server.rpc.handlers import USE_CASES as cases\nreal = cases['context/count']\n"
        f"async def count(workspace, params):\n    {code}\n    return await real(workspace, params)\n"
        "cases['context/count'] = count\nfrom ullage_server.__main__ import main\nsys.exit(main())"
    )
    return [sys.executable, "-c", script]


def test_payloads_are_kept_as_sent(either):
    odd = {"_meta": 1, "$ref": "x", "class": [], "logged": {"jsonrpc": "2.0", "id": 1, "method": "x"}, "\ud83d": 1.5}
    messages = [{**user("half a pair: \ud83d"), **odd}]
    either.call("session/create", sessionId="s", request=messages, custom=odd)
    either.call("session/load", sessionId="s")
    got = either.call("session/get", sessionId="s")
    assert (got["request"]["messages"], got["state"]["custom"]) == (messages, odd)
    assert either.call("context/count", text="a\ud83d b") == either.call("context/count", text="a\ufffd b")


def test_no_params(either):
    either.send({"jsonrpc": "2.0", "id": "a", "method": "session/list"})
    assert either.receive() == {"jsonrpc": "2.0", "id": "a", "result": {"sessions": [], "problems": []}}


def test_bad_messages_get_an_error_and_the_server_carries_on(either):
    def in_params(value):
        return b'{"jsonrpc":"2.0","id":1,"method":"session/create","params":{"custom":{"a":%b}}}' % value

    unparsable = [b"{nope", b'{"a":"\xff"}', b"[" * 100_000]
    unparsable += map(in_params, [b"9" * 5000, b"NaN", b"1e999", b"-Infinity", b"[" * 300 + b"]" * 300])
    invalid = [
        {"id": 1, "method": "x"},
        {**COUNT, "jsonrpc": "1.0"},
        {**COUNT, "id": [1]},
        {**COUNT, "id": True},
        [],
        5,
    ]
    cases = [(body, -32700) for body in unparsable] + [(json.dumps(each).encode(), -32600) for each in invalid]
    cases += [(json.dumps({**COUNT, "method": "nope"}).encode(), -32601)]
    cases += [(json.dumps({**COUNT, "params": ["hello"]}).encode(), -32602)]
    for body, code in cases:
        either.send_raw(body)
        assert either.receive()["error"]["code"] == code, body[:80]
        either.send(COUNT)
        assert either.receive() == COUNTED
    assert either.stderr() == ""


def test_batch(either):
    notification = {"jsonrpc": "2.0", "method": "session/create", "params": {"sessionId": "quiet"}}
    either.send([COUNT, notification, 5, COUNT])
    replies = either.receive()
    assert [reply.get("error", {}).get("code") for reply in replies if reply != COUNTED] == [-32600]
    assert len(replies) == 3
    either.send([{**notification, "method": "session/save", "params": {"sessionId": "quiet"}}])
    assert either.call("session/load", sessionId="quiet")["revision"] == 1


def test_a_batch_larger_than_the_limit_in_flight(server):
    server.send([{**COUNT, "id": number} for number in range(500)])
    assert sorted(reply["id"] for reply in server.receive()) == list(range(500))


def test_header_names_ignore_case(headed):
    body = json.dumps(COUNT).encode()
    headed.write(b"content-type: x\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body) * 2)
    assert [headed.receive(), headed.receive()] == [COUNTED, COUNTED]


@pytest.mark.parametrize(
    ("header", "complaint"),
    [
        (b"Content-Length: 99999999999999", "limit"),
        (b"Content-Type: x", "Content-Length"),
        (b"Content-Length: -5", "valid"),
    ],
)
def test_a_bad_length_costs_one_request(headed, header, complaint):
    headed.write(header + b"\r\n\r\n" + json.dumps(COUNT).encode())
    headed.send(COUNT)
    assert complaint in headed.receive()["error"]["message"]
    assert headed.receive() == COUNTED


def test_lifecycle_with_headers(start_server):
    server = start_server(headers=True)
    assert server.error("session/list").code == -32002
    assert server.error("initialize", capabilities=5).code == -32602
    server.call("initialize", capabilities={})
    assert server.call("shutdown") is None
    assert server.error("session/list").code == -32600
    server.notify("exit")
    assert server.process.wait(10) == 0


def test_exit_without_shutdown(headed):
    headed.notify("exit")
    assert headed.process.wait(10) == 1


def test_failures_never_quote_the_user(start_server):
    server = start_server(command=patched("raise ValueError(params.text)"))
    crash = server.error("context/count", text="my-private-words")
    assert crash.code == -32603
    wrong = server.error("session/append", sessionId="s", messages="my-private-words", sesionId=1)
    assert wrong.code == -32602
    assert "sesionId" in wrong.message
    for said in (crash.message, str(crash.data), wrong.message, server.stderr()):
        assert "my-private-words" not in said
        assert "Traceback" not in said


def test_snake_case_is_a_misspelling(server):
    assert "Did you mean sessionId" in server.error("session/get", session_id="s").message


def test_stray_output_goes_to_stderr(start_server):
    server = start_server(command=patched("print('printed', flush=True); os.write(1, b'written')"))
    server.send(COUNT)
    assert server.receive() == COUNTED
    assert server.stderr() == "printed\nwritten"


@pytest.mark.parametrize("ending", ["eof", "shutdown", "sigterm"])
def test_work_in_flight_is_finished_first(headed, tmp_path, ending):
    slow = headed.begin("session/create", sessionId="s", path=long_pi_transcript(tmp_path, 3000), workDoneToken="t")
    assert headed.next_message()["params"]["value"]["kind"] == "begin"
    if ending == "eof":
        headed.process.stdin.close()
    elif ending == "sigterm":
        headed.process.send_signal(signal.SIGTERM)
    else:
        headed.begin("shutdown")
        headed.notify("exit")
    reply = headed.receive()
    assert (reply["id"], reply["result"]["sessionId"]) == (slow, "s")
    assert headed.process.wait(20) == 0


def test_order_within_a_session_and_no_waiting_across(server, tmp_path):
    server.call("context/count", text="load the tokenizer")
    ordered = [server.begin("session/create", sessionId="big", path=long_pi_transcript(tmp_path))]
    ordered += [server.begin(method, sessionId="big") for method in ("session/save", "session/load", "session/delete")]
    other = server.begin("session/create", sessionId="small")
    replies = [server.receive() for _ in range(5)]
    assert [reply["id"] for reply in replies] == [other, *ordered]
    assert all("result" in reply for reply in replies)


def test_progress_and_cancellation(server, tmp_path):
    slow = server.begin("session/create", sessionId="s", path=long_pi_transcript(tmp_path, 40_000), workDoneToken=5)
    behind = server.begin("session/get", sessionId="s")
    begin, report = server.next_message()["params"], server.next_message()["params"]
    assert (begin["token"], begin["value"]["kind"], report["value"]["kind"]) == (5, "begin", "report")
    assert 0 <= report["value"]["percentage"] < 100
    server.notify("$/cancelRequest", id=slow)
    codes = {reply["id"]: reply["error"]["code"] for reply in (server.receive(), server.receive())}
    assert codes == {slow: -32800, behind: 1001}
    assert server.notifications[-1]["params"]["value"] == {"kind": "end"}


def test_a_client_that_writes_before_it_reads():
    requests = b"".join(json.dumps({**COUNT, "id": number}).encode() + b"\n" for number in range(5000))
    with subprocess.Popen(SERVE, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(requests)
        process.stdin.close()
        assert len(process.stdout.readlines()) == 5000


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_buffering_is_bounded_for_a_client_that_never_reads():
    def line(method, **params):
        return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode() + b"\n"

    with subprocess.Popen([*SERVE, "--memory"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        requests = line("session/create", sessionId="s", custom={"a": "x" * 500_000})
        requests += line("session/get", sessionId="s") * 1000
        writer = threading.Thread(target=lambda: (process.stdin.write(requests), process.stdin.close()))
        writer.start()
        time.sleep(5)
        with open(f"/proc/{process.pid}/status") as status:
            peak_kilobytes = next(int(row.split()[1]) for row in status if row.startswith("VmHWM"))
        assert sum(1 for _ in process.stdout) == 1001
        writer.join()
    assert peak_kilobytes < 350_000


def test_files_as_stdin_and_stdout(tmp_path):
    (tmp_path / "in").write_bytes(b"\xef\xbb\xbf\r\n" + json.dumps(COUNT).encode())
    with open(tmp_path / "in") as source, open(tmp_path / "out", "w") as sink:
        subprocess.run(SERVE, stdin=source, stdout=sink, check=True, timeout=60)
    assert json.loads((tmp_path / "out").read_text()) == COUNTED


def test_pygls_is_loaded_only_for_editors(start_server):
    server = start_server(command=[sys.executable, "-X", "importtime", *SERVE[1:]])
    server.call("context/count", text="hello")
    assert server.error("context/cuont").code == -32601
    assert "lsprotocol" not in server.stderr()
    assert server.call("initialize", capabilities={})["capabilities"]["hoverProvider"]
    assert "lsprotocol" in server.stderr()


def test_a_request_with_a_stray_member_is_answered(headed):
    params = {"textDocument": {"uri": "file:///a.md"}, "position": {"line": 0, "character": 0}}
    headed.send({"jsonrpc": "2.0", "id": 9, "method": "textDocument/hover", "params": params, "error": None})
    assert headed.receive() == {"jsonrpc": "2.0", "id": 9, "result": None}
