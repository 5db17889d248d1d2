"""`ullage proxy`, between real HTTP clients and the stand-in provider."""

import gzip
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection, IncompleteRead

import anthropic
import openai
import pytest

from tests.clients.python.support import complaint, printed_and_imported
from tests.stand_ins.replies import sse, typed_event
from tests.stand_ins.streaming_provider import DONE, Fail, overflow
from tests.support import TIMEOUT, assistant, user
from ullage_client.proxy.admission import MAX_BODY_BYTES
from ullage_client.warm_daemon import ask_if_running

KEY = "made-up-key-5f2c9d"
HELLO = {"model": "claude-sonnet-4-5", "max_tokens": 100, "messages": [user("Hello")]}
STREAMED = json.dumps({**HELLO, "stream": True})
READ = {"name": "read", "input_schema": {"type": "object"}}


def begin(proxy, method="POST", path="/v1/messages", body=None, headers=None):
    connection = HTTPConnection("127.0.0.1", proxy.port, timeout=TIMEOUT)
    connection.request(method, path, body, headers or {})
    return connection


def fetch(proxy, *request, **options):
    with closing(begin(proxy, *request, **options)) as connection:
        response = connection.getresponse()
        return response.status, response.read(), response.headers


def read_files(base_url, task="Read the files."):
    """An agent that keeps its own history, and that a single error would stop."""
    client, messages = anthropic.Anthropic(base_url=base_url, api_key=KEY, max_retries=0), [user(task)]
    while True:
        with client.messages.stream(model="claude-opus-5", max_tokens=500, tools=[READ], messages=messages) as stream:
            reply = stream.get_final_message()
        if reply.stop_reason != "tool_use":
            return reply.content[-1].text
        result = {"type": "tool_result", "tool_use_id": reply.content[-1].id, "content": "a line of text\n" * 150}
        messages += [assistant(reply.content), user([result])]


def test_an_agent_stays_within_its_budget_and_the_saving_is_printed(start_proxy, upstream):
    upstream.steps, upstream.thinks = 30, True
    proxy = start_proxy("--budget", "8k")
    assert read_files(proxy.url) == DONE
    assert (upstream.rejected, len(upstream.answered)) == ([], 31)
    assert max(call.tokens for call in upstream.answered) <= 8000
    printed = proxy.stop()
    assert "31 model calls cost $" in printed
    assert proxy.process.returncode == 0


def test_an_overflow_is_retried_out_of_sight(start_proxy, upstream):
    upstream.steps, upstream.window = 20, 7000
    assert read_files(start_proxy().url) == DONE
    assert (upstream.rejected, len(upstream.overflows)) == ([], 1)


def test_the_base_url_stands_for_the_upstream_with_its_path_and_query(start_proxy, upstream):
    proxy = start_proxy(base_url=f"{upstream.url}/team/v1/?api-version=1")
    client = openai.OpenAI(base_url=proxy.url, api_key=KEY, default_query={"b": "2"})
    assert client.responses.create(model="gpt-5", input="Hello").output_text == DONE
    assert upstream.calls[0].path == "/team/v1/responses?api-version=1&b=2"
    assert upstream.calls[0].headers["authorization"] == f"Bearer {KEY}"


def test_other_requests_pass_untouched(start_proxy, upstream):
    proxy = start_proxy()
    headers = {"x-api-key": KEY, "connection": "x-hop", "x-hop": "1", "content-encoding": "gzip", "x-name": "caf\xe9"}
    for method, path, body in [
        ("GET", "/v1/models/a%2Fb?after=%20x", None),
        ("HEAD", "/", None),
        ("POST", "/v1/files", gzip.compress(b"\xff" * 100)),
        ("POST", "/v1/messages/count_tokens", b"{ }"),
    ]:
        status, _, answered = fetch(proxy, method, path, body, headers)
        call = upstream.calls[-1]
        assert (status, call.method, call.path, call.body) == (200, method, path, body or b"")
        assert (call.headers["x-api-key"], call.headers["x-name"], call.headers["x-hop"]) == (KEY, "caf\xe9", None)
        assert call.headers["host"] == upstream.url.removeprefix("http://")
        assert answered["request-id"] == f"req_{len(upstream.calls)}"
        assert len(answered.get_all("date")) == 1


def test_streams_flow_side_by_side_and_stop_when_the_caller_leaves(start_proxy, upstream):
    proxy = start_proxy()
    upstream.flowing.clear()
    staying, leaving = begin(proxy, body=STREAMED), begin(proxy, body=STREAMED)
    responses = [connection.getresponse() for connection in (staying, leaving)]
    assert [response.readline() for response in responses] == [b"event: message_start\n"] * 2
    responses[1].close()
    leaving.close()
    assert upstream.caller_left.wait(TIMEOUT)
    upstream.flowing.set()
    assert b"message_stop" in responses[0].read()
    staying.close()


def test_a_caller_that_leaves_before_any_answer_cancels_upstream(start_proxy):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(TIMEOUT)
        connection = begin(start_proxy(base_url=f"http://127.0.0.1:{silent.getsockname()[1]}"), "GET", "/slow")
        accepted, _ = silent.accept()
        accepted.settimeout(TIMEOUT)
        with accepted, accepted.makefile("rb") as received:
            assert received.readline().startswith(b"GET /slow ")
            connection.close()
            assert received.read().endswith(b"\r\n\r\n")  # Returns only once the proxy has hung up.


def test_a_provider_that_breaks_off_or_is_down_is_not_hidden(start_proxy):
    def break_off():
        with listener, listener.accept()[0] as accepted:
            accepted.recv(65536)
            accepted.sendall(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n4\r\nhalf\r\n")

    listener = socket.create_server(("127.0.0.1", 0))
    proxy = start_proxy(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}")
    thread = threading.Thread(target=break_off, daemon=True)
    thread.start()
    with pytest.raises(IncompleteRead):
        fetch(proxy, "GET", f"/v1/models?key={KEY}")
    thread.join()
    status, body, _ = fetch(proxy, "GET", f"/v1/models?key={KEY}")
    assert (status, b"No answer from 127.0.0.1" in body) == (502, True)
    printed = proxy.stop()
    assert "broke off" in printed
    assert KEY not in printed


def test_errors_pass_through_and_no_key_is_kept(start_proxy, upstream, home):
    proxy = start_proxy()
    failure = {"error": {"type": "authentication_error", "message": f"{KEY} is wrong"}}
    upstream.script[1] = Fail(401, failure)
    request = {"path": f"/v1/messages?key={KEY}", "body": json.dumps(HELLO), "headers": {"x-api-key": KEY}}
    status, body, headers = fetch(proxy, **request)
    assert (status, json.loads(body), headers["retry-after-ms"]) == (401, failure, "1")
    assert read_files(proxy.url) == DONE
    assert KEY not in proxy.stop()
    stored = b"".join(path.read_bytes() for path in home.parent.rglob("*") if path.is_file())
    assert (home / "cuts.sqlite").exists()
    assert [text for text in (KEY, "Read the files.", "a line of text") if text.encode() in stored] == []


def test_many_agents_share_it_and_it_outlives_the_daemon(start_proxy, upstream):
    proxy = start_proxy()
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(read_files, [proxy.url] * 4, "ABCD")) == [DONE] * 4
    ask_if_running("daemon/stop")
    assert read_files(proxy.url) == DONE
    assert "20 model calls" in proxy.stop()


@pytest.mark.parametrize(("options", "sent"), [(["--guard-appends", "off"], 1), ([], 0)])
def test_when_the_daemon_fails_it_forwards_unless_a_guard_may_be_set(start_proxy, upstream, home, options, sent):
    (home / "config.toml").write_text("guard_appends = unquoted")
    proxy = start_proxy(*options)
    status, body, _ = fetch(proxy, body=json.dumps(HELLO))
    assert [call.body for call in upstream.calls] == [json.dumps(HELLO).encode()] * sent
    assert status == 200 if sent else 400 <= status < 500
    assert "config.toml" in (proxy.stop() if sent else body.decode())


def test_a_call_to_count_tokens_is_guarded_like_the_call_itself(start_proxy, upstream, home):
    (home / "config.toml").write_text("[guards.tickets]\npatterns = { ticket = 'ACME-\\d+' }")
    proxy = start_proxy("--guard-appends", "redact", "--guard", "tickets")
    marked = json.dumps({**HELLO, "messages": [user("See ACME-12.")]}).encode()
    answers = [fetch(proxy, path="/v1/messages/count_tokens", body=body) for body in (marked, gzip.compress(marked))]
    (call,) = upstream.calls
    assert ([status for status, _, _ in answers], b"See [REDACTED" in call.body) == ([200, 400], True)
    assert "No model call was fitted" in proxy.stop()


def test_calls_that_pass_unfitted_are_named_at_the_end(start_proxy):
    proxy = start_proxy()
    for path in ("/v1/messages", "/v1/completions", "/v1/completions", f"/model/{KEY}/invoke", "/v1/embeddings"):
        assert fetch(proxy, path=path, body=json.dumps(HELLO))[0] == 200
    printed = proxy.stop()
    assert printed.endswith("ullage: 3 model calls passed through unfitted: 2 to /completions, 1 to /invoke.\n")
    assert "1 model call cost" in printed and "No cost is known for 3 model calls" in printed and KEY not in printed


@pytest.mark.parametrize("second_attempt", [None, Fail(529, {"type": "error", "error": {"message": "Overloaded"}})])
def test_an_agent_hears_from_the_proxy_while_an_overflow_may_still_come(start_proxy, upstream, second_attempt):
    def late(call):
        upstream.script[1] = second_attempt
        return [typed_event("message_start", message={}), sse(overflow(call.api, call.tokens, 5000).body, "error")]

    upstream.script[1] = late
    upstream.flowing.clear()
    messages = [user("Go."), *[assistant("well " * 300), user("And?")] * 40]
    with closing(begin(start_proxy(), body=json.dumps({**HELLO, "messages": messages, "stream": True}))) as connection:
        response = connection.getresponse()
        assert (response.status, response.readline()) == (200, b": waiting\n")
        upstream.flowing.set()
        rest = response.read()
    assert b"too long" not in rest
    if second_attempt:
        assert rest == b"event: error\ndata: %b\n\n" % json.dumps(second_attempt.body).encode()
    else:
        assert (rest.count(b"event: message_start"), b"message_stop" in rest) == (1, True)


def test_it_refuses_web_pages_websockets_and_other_targets(start_proxy, upstream):
    proxy = start_proxy()
    for expected, path, headers in [
        (403, "/", {"origin": "https://page.example"}),
        (403, "/", {"origin": "null"}),
        (403, "/", {"sec-fetch-site": "cross-site"}),
        (403, "/", {"host": f"page.example:{proxy.port}"}),
        (403, "/", {"host": "localhost.page.example"}),
        (426, "/v1/responses", {"connection": "Upgrade", "upgrade": "websocket"}),
        (400, f"{upstream.url}/v1/models", {"host": "localhost"}),
        (400, "/v1/%2e%2e/../other", {}),
    ]:
        status, body, answered = fetch(proxy, "GET", path, headers=headers)
        assert (status, json.loads(body)["error"]["type"]) == (expected, "ullage_proxy"), (path, headers)
        assert "access-control-allow-origin" not in answered
    assert upstream.calls == []
    # Node's fetch sends the second header.
    assert fetch(proxy, "GET", headers={"host": f"localhost:{proxy.port}", "sec-fetch-mode": "cors"})[0] == 200


def test_a_body_over_the_limit_is_refused_before_it_has_all_arrived(start_proxy, upstream):
    proxy = start_proxy()
    assert fetch(proxy, body=b"", headers={"content-length": str(MAX_BODY_BYTES + 1)})[0] == 413
    with closing(begin(proxy, headers={"transfer-encoding": "chunked"})) as unending:
        for _ in range((MAX_BODY_BYTES >> 20) + 1):
            unending.send(b"100000\r\n%b\r\n" % bytes(1 << 20))
        assert unending.getresponse().status == 413
    assert upstream.calls == []


def test_it_listens_on_loopback_only(start_proxy):
    proxy = start_proxy()
    assert proxy.url == f"http://127.0.0.1:{proxy.port}"
    try:
        with open("/proc/net/tcp") as table:
            sockets = [line.split()[1] for line in table]
    except FileNotFoundError:
        pytest.skip("needs Linux")
    assert {each for each in sockets if each.endswith(f":{proxy.port:04X}")} == {f"0100007F:{proxy.port:04X}"}


def test_mistakes_are_explained_at_the_start(upstream):
    port = upstream.server_port
    for arguments, words in [
        (["--upstream", "127.0.0.1"], "http or https URL"),
        (["--upstream", f"http://me:{KEY}@127.0.0.1:{port}"], "cannot hold a user name"),
        (["--upstream", upstream.url, "--port", port], "its own upstream"),
        (["--upstream", "http://127.0.0.1", "--port", port], f"Cannot listen on port {port}"),
        (["--upstream", upstream.url, "--port", "70000"], "is not a port"),
        (["--upstream", upstream.url, "--guard-appends", "redcat"], "'redact'"),
        (["--upstream", upstream.url, "--guard", "secrets"], "--guard-appends"),
        (["--upstream", upstream.url, "--guard-appends", "redact", "--guard", "typo"], "No guard is named 'typo'"),
        (["--upstream", upstream.url, "--summarizer", "typo"], "No summarizer is named 'typo'"),
        (["--upstream", upstream.url, "--preset", "typo"], "no preset 'typo'"),
    ]:
        said = complaint("proxy", *arguments)
        assert words in said
        assert KEY not in said


def test_other_commands_do_not_import_the_proxy_s_server():
    assert not {"uvicorn", "httpx2"} & printed_and_imported("run")[1]
