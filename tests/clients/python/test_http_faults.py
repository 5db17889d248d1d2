"""What the HTTP clients do when the provider, the daemon, a guard or the caller does not play along."""

import asyncio
import gc
import gzip
import json
import multiprocessing
import os
import random
import signal
import string
import threading

import anthropic
import httpx2
import openai
import pytest

from tests.clients.python import sdk_loops
from tests.clients.python.http_support import KEYS_IN_HEADERS, KEYS_IN_QUERY, QUOTING_KEYS, assert_fitted, run
from tests.clients.python.sdk_loops import async_claude, bedrock_request, claude, claude_request, plain_bedrock
from tests.clients.python.support import unix_only
from tests.stand_ins.replies import aws_event, failed_response, typed_event
from tests.stand_ins.streaming_provider import DONE, Fail, Say, overflow
from tests.support import TIMEOUT
from ullage_client import Client, warm_daemon
from ullage_client.connection import Connection
from ullage_client.http import Transport, hook_botocore, http_client
from ullage_client.http.daemon_link import DaemonLink
from ullage_protocol import locations
from ullage_protocol.errors import InvalidParams, Tripwire

SECRET = "ghp_" + "".join(random.Random(2).choices(string.ascii_letters + string.digits, k=36))
SIGNED = {"authorization": "AWS4-HMAC-SHA256 Credential=made-up"}


@pytest.fixture
def sent_to_daemon(monkeypatch):
    calls, begin = [], Connection.begin

    def record(self, method, params, *arguments, **options):
        calls.append((method, params))
        return begin(self, method, params, *arguments, **options)

    monkeypatch.setattr(Connection, "begin", record)
    return calls


@pytest.fixture
def daemon_cannot_start(monkeypatch):
    monkeypatch.setattr(warm_daemon, "SERVER_COMMAND", ("false",))


@pytest.fixture
def added_by_daemon(monkeypatch):
    """Maps a method to a function, which gives fields to add to the daemon's result."""
    added, ask = {}, DaemonLink.ask
    monkeypatch.setattr(
        DaemonLink, "ask", lambda self, method, params: ask(self, method, params) | added.get(method, dict)()
    )
    return added


def observed(sent_to_daemon):
    return [params["response"] for method, params in sent_to_daemon if method == "context/observe"]


def test_a_misspelt_option_fails_at_once():
    with pytest.raises(InvalidParams, match="bugdet: unknown name"):
        http_client(bugdet=1000)


def test_a_request_that_needs_no_edit_keeps_its_bytes_and_headers(daemon, model):
    body, calls = json.dumps(claude_request(), indent=3).encode(), []
    with http_client(on_call=calls.append) as client:
        response = client.post(f"{model.url}/v1/messages?beta=true", content=body, headers={"anthropic-beta": "a,b"})
    assert (response.status_code, response.headers["request-id"]) == (200, "req_1")
    (call,) = model.calls
    assert (call.body, call.path, call.headers["anthropic-beta"]) == (body, "/v1/messages?beta=true", "a,b")
    assert [call["changed"] for call in calls] == [False]


def test_a_fitted_body_is_utf8_even_with_half_of_a_surrogate_pair(daemon):
    request, sent = claude_request("\ud83d 日本語"), []
    inner = httpx2.MockTransport(lambda request: sent.append(request.content) or httpx2.Response(200, json={}))
    with httpx2.Client(transport=Transport(inner, recall=True)) as client:
        client.post("http://127.0.0.1/v1/messages", content=json.dumps(request))
    assert "日本語" in sent[-1].decode() and b"recall" in sent[-1]


@pytest.mark.parametrize(
    ("path", "headers", "body"),
    [
        ("/v1/messages", {}, b"not JSON"),
        ("/v1/messages", {}, b"[]"),
        ("/v1/messages", {"content-encoding": "gzip"}, gzip.compress(b"{}", mtime=0)),
        ("/model/m/converse", SIGNED, b"[]"),
        ("/model/m/invoke", {}, b"[]"),
    ],
    ids=["not JSON", "a list", "compressed", "signed", "another API"],
)
def test_what_cannot_be_read_passes_untouched_unless_a_guard_is_set(daemon, model, sent_to_daemon, path, headers, body):
    with http_client(budget=100) as client:
        client.post(model.url + path, headers=headers, content=body)
    with http_client(guard_appends="redact") as client:
        refused = client.post(model.url + path, headers=headers, content=body)
    assert (refused.status_code, refused.json()["error"]["code"]) == (400, "ullage_refused")
    assert [call.body for call in model.calls] == [body]
    assert {method for method, _ in sent_to_daemon} == {"daemon/status"}


def test_without_a_guard_other_paths_pass_unread(daemon, model, sent_to_daemon):
    with http_client() as client:
        assert client.get(f"{model.url}/v1/messages").json()["method"] == "GET"
        assert client.post(f"{model.url}/v1/embeddings", content=b"anything").json()["path"] == "/v1/embeddings"
    assert sent_to_daemon == [("daemon/status", {})]


def test_the_environments_proxy_is_used(daemon, model, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", model.url)
    with http_client() as client:
        client.post(f"{model.url}/v1/messages", json=claude_request())
    # Only a proxy is sent the whole URL.
    assert model.calls[0].path == f"{model.url}/v1/messages"


def test_agents_headers_keep_conversations_apart(daemon, model, sent_to_daemon):
    session = {"x-claude-code-session-id": "s"}
    with http_client() as client:
        for headers in [{}, session, {**session, "x-claude-code-agent-id": "a"}, {"thread-id": "t"}]:
            client.post(f"{model.url}/v1/messages", json=claude_request(), headers=headers)
    named = [params.get("conversationId") for method, params in sent_to_daemon if method == "context/prepare"]
    assert named == [None, "s", "s/a", "t"]


@pytest.mark.parametrize("status", [400, 401])
def test_keys_never_reach_the_daemon_even_if_an_error_quotes_them(daemon, model, sent_to_daemon, status):
    model.script = {1: Fail(status, QUOTING_KEYS)}
    url = f"{model.url.replace('//', '//me:hush-in-user-info@')}/v1/messages?{KEYS_IN_QUERY}"
    with http_client() as client:
        assert "hush" in client.post(url, json=claude_request(), headers=KEYS_IN_HEADERS).text
    assert len(observed(sent_to_daemon)) == (status == 400)
    assert "hush" not in json.dumps(sent_to_daemon)


@pytest.mark.parametrize("loop", [sdk_loops.responses_loop, sdk_loops.async_responses_loop])
def test_an_error_that_looks_like_an_overflow_is_passed_on(daemon, model, loop):
    error = {"message": "max_tokens is too large: 99999. This model supports at most 16384 completion tokens."}
    model.script = {2: Fail(400, {"error": error})}
    with pytest.raises(openai.BadRequestError) as caught:
        run(loop, model, True)
    assert (caught.value.body, caught.value.response.headers["request-id"]) == (error, "req_2")
    assert len(model.calls) == 2


def test_bedrocks_throttling_is_passed_on(daemon, model):
    model.script = {1: Fail(429, {"message": "Too many tokens, please wait before trying again."})}
    client = hook_botocore(plain_bedrock(model))
    with pytest.raises(client.exceptions.ThrottlingException, match="Too many tokens"):
        client.converse_stream(**bedrock_request())
    assert len(model.calls) == 1


def test_an_overflow_inside_bedrocks_stream_is_retried(daemon, model):
    too_long = aws_event("validationException", {"message": "Input is too long for requested model."}, "exception")
    model.steps, model.script = 15, {15: [too_long]}
    assert sdk_loops.bedrock_loop(model, True) == DONE
    refused, retried = model.calls[14:16]
    assert refused.step == retried.step and refused.tokens > retried.tokens


def test_an_overflow_is_found_behind_large_opening_events(daemon, model):
    model.steps, model.script = (
        15,
        {15: failed_response("m" * 150_000, overflow("openai-responses", 0, 0).body["error"])},
    )
    assert sdk_loops.responses_loop(model, True) == DONE
    assert model.calls[14].tokens > model.calls[15].tokens


def test_an_error_inside_a_stream_is_passed_on(daemon, model):
    model.script = {1: [typed_event("error", error={"type": "overloaded_error", "message": "Overloaded"})]}
    with pytest.raises(anthropic.APIStatusError, match="Overloaded"):
        sdk_loops.anthropic_loop(model, True)
    assert len(model.calls) == 1


def test_an_overflow_is_retried_at_most_twice(daemon, model):
    def always_too_long(call):
        model.script[call.step] = always_too_long
        return overflow(call.api, call.tokens, call.tokens - 500)

    model.steps, model.script, calls = 30, {30: always_too_long}, []
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
        sdk_loops.anthropic_loop(model, False, on_call=calls.append)
    first, second, third = (call.tokens for call in model.calls[29:])
    assert first > second > third
    assert len(calls) == 30


def test_a_request_that_cannot_shrink_is_not_sent_again(daemon, model):
    model.window = 10
    with http_client() as client:
        request = {"model": "gpt-5", "input": "Go on. " * 50, "previous_response_id": "r"}
        assert "exceeds the context" in client.post(f"{model.url}/v1/responses", json=request).text
    assert len(model.overflows) == len(model.calls) == 1


def test_a_fault_in_on_call_does_not_lose_the_reply(daemon, model, caplog):
    assert sdk_loops.anthropic_loop(model, False, on_call=lambda call: 1 / 0) == DONE
    assert (len(model.calls), "ZeroDivisionError" in caplog.text) == (4, True)


def test_a_summarizer_that_fails_is_reported(daemon, shared_home, model, caplog):
    (shared_home / "config.toml").write_text(
        f"[models.m]\napi='anthropic'\nmodel='m'\nbase_url='{model.url}'\napi_key_env='UNSET'"
    )
    model.steps = 30
    assert sdk_loops.anthropic_loop(model, False, budget=4000, summarizer="m") == DONE
    assert "No summary was made. m needs a key in UNSET" in caplog.text


def test_a_request_that_cannot_meet_its_budget_is_sent_with_a_warning(daemon, model, caplog):
    request = claude_request() | {"system": "Lemons are yellow. " * 500}
    with claude(model, budget=100) as client:
        client.messages.create(**request)
    assert model.calls[0].request == request
    assert "The budget of 100 tokens cannot be met" in caplog.text and "Lemons" not in caplog.text


@pytest.mark.parametrize("loop", [sdk_loops.anthropic_loop, sdk_loops.async_responses_loop])
def test_a_loop_outlives_a_killed_daemon(model, loop, caplog):
    def kill(call):
        os.kill(warm_daemon.ask_if_running("daemon/status")["pid"], signal.SIGKILL)

    model.steps, model.window, model.script, calls = 40, 8000, {25: kill}, []
    assert run(loop, model, True, budget=8000, on_call=calls.append) == DONE
    assert not model.script and "unchanged" not in caplog.text
    assert_fitted(model, calls, 8000)


@unix_only
def test_a_client_does_not_take_the_daemon_back_from_another_install(model, monkeypatch):
    calls = []
    with claude(model, on_call=calls.append) as client:
        client.messages.create(**claude_request())
        warm_daemon.ask_if_running("daemon/stop")
        with Client(daemon=True) as other:
            pid = other.daemon_status().pid
        monkeypatch.setattr(locations, "build_id", lambda: "another")
        client.messages.create(**claude_request())
    assert (len(calls), warm_daemon.ask_if_running("daemon/status")["pid"]) == (2, pid)


def test_without_a_daemon_requests_go_unchanged_with_one_warning(daemon_cannot_start, model, caplog):
    assert sdk_loops.anthropic_loop(model, True, budget=100) == DONE
    assert len(model.calls[-1].request["messages"]) == 7
    assert caplog.text.count("The daemon did not start") == 1


@pytest.mark.parametrize(
    ("config", "options"),
    [("", {"guard_appends": "redact"}), ("guard_appends = 'reject'", {}), ("keep_days = 1", {})],
    ids=["option", "config", "any config"],
)
def test_without_a_daemon_a_guard_refuses(daemon_cannot_start, home, model, config, options):
    (home / "config.toml").write_text(config)
    with pytest.raises(anthropic.BadRequestError, match=r"A guard is set.*The daemon did not start"):
        sdk_loops.anthropic_loop(model, False, **options)
    assert model.calls == []


@pytest.mark.parametrize(("config", "status"), [("guard_appends = 'reject'", 400), ("guard_appends = 'off'", 200)])
def test_the_daemons_last_word_on_guards_outlives_it(home, model, monkeypatch, config, status):
    (home / "config.toml").write_text(config)
    with http_client() as client:
        assert client.post(f"{model.url}/v1/messages", json=claude_request()).status_code == 200
        monkeypatch.setattr(warm_daemon, "SERVER_COMMAND", ("false",))
        os.kill(warm_daemon.ask_if_running("daemon/status")["pid"], signal.SIGKILL)
        assert client.post(f"{model.url}/v1/messages", json=claude_request()).status_code == status


def test_each_distinct_warning_is_logged_once(daemon, model, added_by_daemon, caplog):
    added_by_daemon["context/prepare"] = lambda: {
        "notes": [f"It is {len(model.calls) * 700:,} over.", "The window is a guess.", "The disk is full."],
        "noteCodes": ["overBudget", "windowInferred", "storeFailed"],
    }
    assert sdk_loops.anthropic_loop(model, False) == DONE
    assert caplog.messages == ["ullage fitted a request. It is 0 over.", "ullage fitted a request. The disk is full."]


@pytest.mark.parametrize(
    "loop", [sdk_loops.anthropic_loop, sdk_loops.async_responses_loop, sdk_loops.gemini_loop, sdk_loops.bedrock_loop]
)
def test_a_guard_stops_a_secret_and_the_sdk_does_not_try_again(daemon, model, sent_to_daemon, monkeypatch, loop):
    monkeypatch.setattr(sdk_loops, "TASK", f"Use {SECRET}")
    monkeypatch.setattr(sdk_loops, "WORDS", [SECRET, *["word"] * 50])
    with pytest.raises(Exception, match="A guard tripped") as caught:
        run(loop, model, True, guard_appends="reject", guards=["secrets"])
    assert isinstance(caught.value, Tripwire) == (loop is sdk_loops.bedrock_loop)
    assert SECRET not in str(caught.value) + repr([call.body for call in model.calls])
    assert [method for method, _ in sent_to_daemon].count("context/prepare") == len(model.calls) + 1


def test_botocore_can_count_tokens_under_a_guard(daemon, model):
    client = hook_botocore(plain_bedrock(model), guard_appends="reject", guards=["secrets"])

    def count(text):
        client.count_tokens(
            modelId="m", input={"converse": {"messages": [{"role": "user", "content": [{"text": text}]}]}}
        )

    count("Hello")
    with pytest.raises(Tripwire):
        count(f"Use {SECRET}")
    assert len(model.calls) == 1


def test_a_guard_redacts_a_secret_on_every_call(daemon, model, monkeypatch):
    monkeypatch.setattr(sdk_loops, "WORDS", [SECRET, *["word"] * 50])
    assert sdk_loops.anthropic_loop(model, True, guard_appends="redact", guards=["secrets"]) == DONE
    assert b"End of src/file_3.py" in model.calls[-1].body
    assert not any(SECRET.encode() in call.body for call in model.calls)


# With a short reply, the stream stalls soon after its first content.
each_stall = pytest.mark.parametrize("thinks", [True, False], ids=["late", "early"])


def stalled_request(model, thinks):
    model.thinks = thinks
    model.flowing.clear()
    if thinks:
        return "/v1/messages", claude_request() | {"stream": True}
    model.script = {1: Say("Hello.")}
    return "/v1/chat/completions", {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}], "stream": True}


@each_stall
def test_a_caller_that_leaves_cancels_upstream(daemon, model, sent_to_daemon, thinks):
    path, request = stalled_request(model, thinks)
    with http_client() as client:
        with client.stream("POST", model.url + path, json=request) as response:
            seen = next(response.iter_text())
        assert model.caller_left.wait(TIMEOUT)
    (report,) = observed(sent_to_daemon)
    assert seen and report["body"].startswith(seen)


async def test_a_task_that_is_cancelled_before_any_content_cancels_upstream(daemon, model):
    has_begun = threading.Event()
    model.script = {1: lambda call: has_begun.set() or [typed_event("ping")] * 2}
    model.flowing.clear()
    async with async_claude(model) as client:
        waiting = asyncio.create_task(client.messages.create(**claude_request(), stream=True))
        await asyncio.to_thread(has_begun.wait, TIMEOUT)
        await asyncio.sleep(0.1)
        waiting.cancel()
        assert await asyncio.to_thread(model.caller_left.wait, TIMEOUT)


def test_ollamas_lines_pass_as_they_come_and_its_error_is_read(daemon, sent_to_daemon):
    def lines():
        yield b'{"message":{"role":"assistant","content":"Hi"},"done":false}\n'
        raise AssertionError("It was held back.")

    bodies = [lines(), iter([b'{"error":"the input length exceeds the context length"}\n'])]
    inner = httpx2.MockTransport(lambda request: httpx2.Response(200, content=bodies.pop(0)))
    request = {"model": "local", "messages": [{"role": "user", "content": "Hi"}]}
    with httpx2.Client(transport=Transport(inner, context_window=4096)) as client:
        with client.stream("POST", "http://127.0.0.1/api/chat", json=request) as response:
            assert b"Hi" in next(response.iter_raw())
        with client.stream("POST", "http://127.0.0.1/api/chat", json=request):
            assert "exceeds" in observed(sent_to_daemon)[-1]["body"]


async def test_a_cancelled_task_cancels_upstream(daemon, model, sent_to_daemon):
    model.flowing.clear()
    has_begun = asyncio.Event()

    async def listen(client):
        async with client.messages.stream(**claude_request()) as stream:
            async for _ in stream:
                has_begun.set()

    async with async_claude(model) as client:
        listening = asyncio.create_task(listen(client))
        await asyncio.wait_for(has_begun.wait(), TIMEOUT)
        listening.cancel()
        assert await asyncio.to_thread(model.caller_left.wait, TIMEOUT)
    (report,) = observed(sent_to_daemon)
    assert "message_start" in report["body"]


@pytest.mark.parametrize("leaves", [True, False], ids=["leaves", "stays"])
async def test_a_stream_that_stalls_after_its_first_content_is_let_through(daemon, model, leaves):
    _, request = stalled_request(model, thinks=False)
    async with sdk_loops.async_gpt(model) as client:
        stream = await client.chat.completions.create(**request)
        assert (await anext(stream)).choices[0].delta.role == "assistant"
        if leaves:
            await stream.close()
            assert await asyncio.to_thread(model.caller_left.wait, TIMEOUT)
        else:
            model.flowing.set()
            assert "".join([chunk.choices[0].delta.content or "" async for chunk in stream]) == "Hello."


@pytest.mark.parametrize(
    "events",
    [None, [aws_event("messageStart", {"role": "assistant"}), *[aws_event("contentBlockStop", {})] * 2]],
    ids=["late", "early"],
)
def test_a_caller_that_leaves_botocores_stream_cancels_upstream(daemon, model, sent_to_daemon, events):
    model.script = {1: events}
    model.flowing.clear()
    response = hook_botocore(plain_bedrock(model)).converse_stream(**bedrock_request())
    assert response.keys() == {"ResponseMetadata", "stream"}
    assert "messageStart" in next(iter(response["stream"]))
    response["stream"].close()
    assert model.caller_left.wait(TIMEOUT)
    assert "messageStart" in observed(sent_to_daemon)[0]["body"]


def test_a_response_that_is_closed_after_the_next_call_names_its_own(daemon, model, sent_to_daemon, added_by_daemon):
    added_by_daemon["context/prepare"] = lambda: {"callId": f"call-{len(model.calls)}"}
    request = claude_request()
    with claude(model) as client:
        sdk_loops.add_claude_step(request, client.messages.create(**request))
        with client.messages.create(**request, stream=True):
            request["messages"] += [{"role": "assistant", "content": "Well"}, {"role": "user", "content": "Go on."}]
            client.messages.create(**request)
    assert len(model.answered) == 3
    reports = [params for method, params in sent_to_daemon if method == "context/observe"]
    assert [report["callId"] for report in reports] == ["call-0", "call-2", "call-1"]
    assert "message_start" in reports[-1]["response"]["body"]


def test_botocore_signs_the_fitted_body(daemon, model):
    signed, client = [], hook_botocore(plain_bedrock(model), recall=True)
    client.meta.events.register("before-sign", lambda request, **_: signed.append(request.body))
    client.converse(**bedrock_request())
    (call,) = model.calls
    assert call.headers["authorization"].startswith("AWS4-") and b"recall" in call.body
    assert signed == [call.body]


def test_usage_is_found_at_the_end_of_a_huge_stream(daemon, model, sent_to_daemon):
    model.script = {1: Say("word " * 1_000_000)}
    with http_client() as client:
        response = client.post(f"{model.url}/v1/messages", json=claude_request() | {"stream": True})
    (report,) = observed(sent_to_daemon)
    assert len(report["body"]) < len(response.text) / 2
    assert report["body"][:500] == response.text[:500] and report["body"][-500:] == response.text[-500:]


def test_threads_can_share_a_client(daemon, model):
    model.steps, model.window = 20, 8000

    def work(task):
        request = claude_request(task)
        while sdk_loops.add_claude_step(request, client.messages.create(**request)):
            pass

    with claude(model, budget=8000) as client:
        threads = [threading.Thread(target=work, args=[f"Task {number}"]) for number in range(4)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    assert (len(model.answered), model.rejected, model.overflows) == (4 * 21, [], [])


def test_a_forgotten_client_lets_go_of_the_daemon(daemon, model):
    before, client = set(threading.enumerate()), hook_botocore(plain_bedrock(model))
    client.converse(**bedrock_request())
    (reader,) = (thread for thread in set(threading.enumerate()) - before if thread.name == "ullage-reader")
    del client
    gc.collect()
    reader.join(TIMEOUT)
    assert not reader.is_alive()


@unix_only
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_client_works_on_both_sides_of_a_fork(daemon):
    calls, inner = [], httpx2.MockTransport(lambda request: httpx2.Response(200, json={}))

    def send():
        calls.clear()
        client.post("http://127.0.0.1/v1/messages", json=claude_request())
        assert calls

    with httpx2.Client(transport=Transport(inner, on_call=calls.append)) as client:
        send()
        child = multiprocessing.get_context("fork").Process(target=lambda: (send(), client.close()), daemon=True)
        child.start()
        child.join(TIMEOUT / 2)
        assert child.exitcode == 0
        send()
