"""What the Python transports and `ullageFetch()` must do alike. Each test runs on all three."""

import asyncio
import gzip
import json
import os
import signal
import time

import httpx2
import pytest

from tests.stand_ins.replies import aws_event, failed_response, sse, typed_event
from tests.stand_ins.streaming_provider import DONE, Fail, StreamingProvider, overflow, refusal
from tests.support import assistant, user
from ullage_client.http import async_http_client, http_client
from ullage_client.http.daemon_link import DaemonLink
from ullage_client.http.windows import Windows
from ullage_client.warm_daemon import ask_if_running

CHAT = {"model": "local", "max_tokens": 100, "messages": [user("Hi")]}
HISTORY = [user("Go."), *[assistant("well " * 300), user("And?")] * 40]
MARKED = {"messages": [user("See\nACME-12.")]}
IN_TYPESCRIPT = """
    const asked = [], warnings = [], answers = [];
    class Watched extends Client {
      async call(method, params, options) {
        asked.push({ method, ...params });
        return { ...(await super.call(method, params, options)), ...added[method] };
      }
    }
    const send = ullageFetch({ ...options, client: new Watched(), onWarning: (text) => warnings.push(text) });
    for (const [method, url, headers, hex] of requests) {
      const response = await send(url, { method, headers, body: Buffer.from(hex, "hex") });
      answers.push([response.status, await response.text()]);
    }
    show([answers, asked, warnings]);
"""


def post(url, body, method="POST", **headers):
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    return [method, url, {name.replace("_", "-"): value for name, value in headers.items()}, content.hex()]


def upload(url, content):
    form = httpx2.Request("POST", url, data={"purpose": "batch"}, files={"file": ("batch.jsonl", content)})
    return post(url, form.read(), content_type=form.headers["content-type"])


class Sender:
    """`added` maps a method to fields that are added to the daemon's result."""

    def __init__(self, language, fixture):
        self.language, self.fixture, self.added = language, fixture, {}
        self.home = fixture("home" if language == "typescript" else "shared_home")
        if language != "typescript":
            fixture("daemon")

    def __call__(self, *requests, **options):
        """Gives each response's status and text."""
        if self.language == "typescript":
            constants = {"requests": requests, "options": options, "added": self.added}
            ((answers, self.asked, self.warnings),) = self.fixture("script")(IN_TYPESCRIPT, **constants)
            return answers
        self.asked, ask, caplog = [], DaemonLink.ask, self.fixture("caplog")

        def watched(link, method, params):
            self.asked.append({"method": method, **params})
            return ask(link, method, params) | self.added.get(method, {})

        calls = [((method, url), {"headers": h, "content": bytes.fromhex(body)}) for method, url, h, body in requests]

        async def send_async():
            async with async_http_client(**options) as client:
                return [await client.request(*target, **rest) for target, rest in calls]

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(DaemonLink, "ask", watched)
            if self.language == "asyncio":
                responses = asyncio.run(send_async())
            else:
                with http_client(**options) as client:
                    responses = [client.request(*target, **rest) for target, rest in calls]
        self.warnings = caplog.messages
        return [[response.status_code, response.text] for response in responses]

    def prepared(self, name):
        return [each.get(name) for each in self.asked if each["method"] == "context/prepare"]

    def kill_daemon(self):
        if self.language == "typescript":
            pid = int(self.fixture("ullage").with_name("server.pid").read_text())
        else:
            pid = ask_if_running("daemon/status")["pid"]
        os.kill(pid, signal.SIGKILL)


@pytest.fixture(params=["blocking", "asyncio", "typescript"])
def send(request):
    return Sender(request.param, request.getfixturevalue)


def asked_of(provider, root):
    return [probe.path.removeprefix(root) for probe in provider.probes if probe.path.startswith(root)]


def test_each_local_server_is_asked_for_its_window_once(send, model):
    instances = [{"id": "other", "config": {"context_length": 9}}, {"id": "local", "config": {"context_length": 5000}}]
    model.about = {
        "/vllm/v1/models": {"data": [{"id": "other", "max_model_len": 9}, {"id": "local", "max_model_len": 1000}]},
        "/router/v1/models": {"data": [{"id": "local", "meta": {"n_ctx": 2000, "n_ctx_train": 9}}]},
        "/llama/v1/models": {"data": [{"id": "model.gguf", "meta": {"n_ctx": 9}}]},
        "/llama/props?model=local": {"default_generation_settings": {"n_ctx": 3000}},
        "/ollama/api/ps": {"models": [{"name": "local:latest", "context_length": 4000}]},
        "/studio/api/ps": {"error": "Unexpected endpoint or method."},
        "/studio/api/v1/models": {"models": [{"max_context_length": 9, "loaded_instances": instances}]},
        "/older/api/v0/models": {"data": [{"id": "local", "max_context_length": 9, "loaded_context_length": 6000}]},
        "/gateway/v1/models": {"data": [{"id": "local", "max_model_len": "many"}, None]},
        "/locked/v1/models": Fail(401, {}),
    }
    roots = ["vllm", "router", "llama", "ollama", "studio", "older", "gateway", "locked"]
    paths = [f"/{root}/v1/{api}" for root in roots for api in ("chat/completions", "messages")]
    answers = send(*(post(model.url + path, CHAT, authorization="Bearer made-up") for path in paths))
    assert ({status for status, _ in answers}, send.warnings) == ({200}, [])
    assert send.prepared("serverWindow")[::2] == [1000, 2000, 3000, 4000, 5000, 6000, None, None]
    assert send.prepared("serverWindow")[::2] == send.prepared("serverWindow")[1::2]
    assert asked_of(model, "/vllm") == asked_of(model, "/locked") == ["/v1/models"]
    assert len(asked_of(model, "/gateway")) == len(set(asked_of(model, "/gateway"))) == 5
    assert {probe.headers["authorization"] for probe in model.probes} == {"Bearer made-up"}


def test_a_window_is_learnt_once_the_model_is_loaded_and_again_after_an_overflow(send, model):
    def running(path, answer):
        return lambda call: model.about.update({path: answer})

    in_ollama = {"models": [{"name": "local:latest", "context_length": 4096}]}
    in_studio = {"models": [{"loaded_instances": [{"id": "local", "config": {"context_length": 8192}}]}]}
    model.about = {
        "/ollama/api/ps": {"models": []},
        "/ollama/api/generate": running("/ollama/api/ps", in_ollama),
        "/studio/api/v1/models": {"models": [{"loaded_instances": []}]},
        "/vllm/v1/models": {"data": [{"id": "local", "max_model_len": 90_000}]},
    }

    def shrink(call):
        model.about["/vllm/v1/models"]["data"][0]["max_model_len"] = 7000
        return overflow(call.api, call.tokens, 7000)

    def load_in_studio(call):
        model.about["/studio/api/v1/models"] = in_studio
        model.script[1] = lambda call: model.script.update({1: shrink})

    model.script[1] = load_in_studio
    send(
        post(f"{model.url}/ollama/api/chat", CHAT | {"options": {"num_gpu": 1, "stop": ["Private"]}}),
        *[post(f"{model.url}/studio/v1/chat/completions", CHAT)] * 2,
        post(f"{model.url}/vllm/v1/chat/completions", CHAT | {"messages": HISTORY}),
    )
    assert send.prepared("serverWindow") == [4096, None, 8192, 90_000, 7000]
    (load,) = (json.loads(probe.body) for probe in model.probes if probe.method == "POST")
    assert load == {"model": "local", "options": {"num_gpu": 1}}


def test_a_window_that_one_request_chose_is_not_taken_for_the_next_one_s(send, model):
    def load(call):
        window = json.loads(call.body)["options"].get("num_ctx", 4096)
        model.about["/api/ps"] = {"models": [{"name": "local:latest", "context_length": window}]}

    model.about = {"/api/ps": {"models": []}, "/api/generate": load}
    send(*(post(f"{model.url}/api/chat", CHAT | more) for more in ({"options": {"num_ctx": 9000}}, {})))
    assert send.prepared("serverWindow") == [9000, 4096]


def test_a_given_window_is_not_asked_for_and_a_header_that_changes_it_is_passed_on(send, model):
    send(post(f"{model.url}/v1/messages", CHAT, anthropic_beta="context-1m", x_other="no"), contextWindow=9000)
    assert (model.probes, send.prepared("headers")) == ([], [{"anthropic-beta": "context-1m"}])


def test_a_hosted_provider_is_never_asked(script):
    """Neither function here sends anything."""
    hosts = ["api.openai.com", "API.Anthropic.com.", "eu.openrouter.ai:443", "notopenai.com"]
    urls, probes = [f"https://{host}/v1/messages" for host in hosts], []
    windows = Windows(lambda probe: probes.append(probe.url) or (401, b""))
    for url in urls:
        windows.find(url, {}, CHAT, afresh=False)
    source = """
        const fetch = async (url, { method }) => (method === "GET" && show(url), Response.json({}, { status: 401 }));
        for (const url of urls) await ullageFetch({ fetch })(url, { method: "POST", body });
    """
    assert script(source, urls=urls, body=json.dumps(CHAT)) == probes == ["https://notopenai.com/v1/models"]


def test_a_window_is_asked_for_again_in_time_but_a_silent_gateway_is_left_alone(monkeypatch):
    now, outcomes = [0], [ConnectionError, 2048, 4096, TimeoutError, TimeoutError]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])

    def answer(probe):
        if not isinstance(outcome := outcomes.pop(0), int):
            raise outcome
        return 200, json.dumps({"data": [{"id": "local", "max_model_len": outcome}]}).encode()

    def find(seconds, port=1):
        now[0] = seconds
        return windows.find(f"http://127.0.0.1:{port}/v1/messages", {}, CHAT, afresh=False)

    windows = Windows(answer)
    assert [find(seconds) for seconds in (0, 1, 3, 20, 40, 80)] == [None, None, 2048, 2048, 4096, 4096]
    assert (find(80, port=2), outcomes) == (None, [])
    outcomes.append(1024)
    assert find(600, port=2) is None


def late_overflow(call):
    """Everything that a provider may send before any content, then a pause, and then the error."""
    error = overflow(call.api, call.tokens, call.tokens // 2).body
    if call.api == "openai-responses":
        events = failed_response(call.model, error["error"])
        item = typed_event("response.output_item.added", item={"type": "message", "content": []})
        return [*events[:2], item, 0.4, *events[2:]]
    if call.api == "anthropic":
        text = typed_event("content_block_start", index=0, content_block={"type": "text", "text": ""})
        return [typed_event("message_start", message={}), text, *[typed_event("ping")] * 9, 0.4, sse(error, "error")]
    if call.api == "bedrock-converse":
        return [
            aws_event("messageStart", {"role": "assistant"}),
            0.4,
            aws_event("validationException", error, "exception"),
        ]
    empty = {"choices": [{"delta": {"role": "assistant", "content": "", "refusal": None}}]}
    return [*[b": PROCESSING\n\n"] * 9, sse({"choices": []}), sse(empty), 0.4, sse(empty | error)]


def test_an_overflow_before_any_content_is_fitted_again_however_late(send):
    converse = [{"role": each["role"], "content": [{"text": each["content"]}]} for each in HISTORY]
    requests = {
        "/v1/messages": {"model": "claude-sonnet-4-6", "max_tokens": 100, "messages": HISTORY, "stream": True},
        "/v1/chat/completions": {"model": "gpt-4o", "messages": HISTORY, "stream": True},
        "/v1/responses": {"model": "gpt-5", "input": HISTORY, "stream": True},
        "/model/amazon.nova-pro-v1:0/converse-stream": {"messages": converse},
    }

    class Late(StreamingProvider):
        def _usual_move(self, call):
            return late_overflow(call) if len(self.calls) % 2 else super()._usual_move(call)

    with Late() as provider:
        answers = send(*(post(provider.url + path, body) for path, body in requests.items()))
    assert [DONE[4:] in text and "too long" not in text for _, text in answers] == [True] * 4
    assert all(first.tokens > second.tokens for first, second in zip(*[iter(provider.calls)] * 2, strict=True))


def test_the_daemon_decides_what_is_tried_again(send, model):
    send.added = {"context/observe": {"retry": True, "note": "The thinking was refused."}}
    model.script[1] = refusal("anthropic", "Invalid signature in thinking block")
    send(post(f"{model.url}/v1/messages", CHAT))
    assert len(send.prepared("url")) == 2
    assert send.warnings == ["ullage read the provider's error. The thinking was refused."]


def test_a_daemon_that_dies_during_an_overflow_is_started_again(send, model):
    model.script[1] = lambda call: send.kill_daemon() or overflow(call.api, call.tokens, 7000)
    request = {"model": "gpt-4o", "messages": HISTORY}
    ((status, _),) = send(post(f"{model.url}/v1/chat/completions", request))
    assert (status, len(model.calls)) == (200, 2)


def test_a_count_is_of_what_would_be_sent(send, model):
    requests = {
        "/v1/messages/count_tokens": {"model": "claude-sonnet-4-6", "messages": HISTORY},
        "/v1/responses/input_tokens": {"model": "gpt-5", "input": HISTORY},
    }
    answers = send(*(post(model.url + path, body) for path, body in requests.items()), budget=4000)
    assert [json.loads(text)["input_tokens"] < 6000 for _, text in answers] == [True] * 2
    assert send.prepared("dryRun") == [True] * 2
    assert "context/observe" not in [each["method"] for each in send.asked]


def test_with_a_guard_no_body_leaves_unchecked(send, model):
    (send.home / "config.toml").write_text(
        "guard_appends = 'redact'\n[guards.tickets]\npatterns.ticket = '\\bACME-\\d+'"
    )
    url, lines = model.url, f"{json.dumps(CHAT)}\n{json.dumps({'body': MARKED})}\n".encode()
    clean = [
        post(f"{url}/v1/embeddings", {"input": "Hi"}),
        post(f"{url}/model/m/invoke", CHAT),
        post(f"{url}/v1/batches/b/cancel", b""),
        upload(f"{url}/v1/files", json.dumps(CHAT).encode()),
    ]
    parts = {"contents": [{"role": "user", "parts": [{"text": "ACME-12"}]}]}
    blocks = {"messages": [{"role": "user", "content": [{"text": "ACME-12"}]}]}
    refused = [
        post(f"{url}/v1/messages/batches", {"requests": [{"custom_id": "a", "params": MARKED}]}),
        post(f"{url}/v1/embeddings", {"input": ["ACME-12"]}),
        post(f"{url}/v1/completions", {"prompt": "ACME-12"}),
        post(f"{url}/unknown", {"id": "ACME-12"}, "PUT"),
        post(f"{url}/model/m/converse", blocks, authorization="AWS4-HMAC-SHA256 made-up"),
        upload(f"{url}/v1/files", lines),
        upload(f"{url}/v1/files", b"\x89PNG"),
        post(f"{url}/v1/embeddings", gzip.compress(b"{}"), content_encoding="gzip"),
        post(f"{url}/unknown", b"text=ACME%2D12"),
    ]
    redacted = [
        post(f"{url}/model/m/count-tokens", {"input": {"converse": blocks}}),
        post(f"{url}/v1beta/models/m:countTokens", {"generateContentRequest": parts}),
    ]
    answers = send(*clean, *redacted, *refused, guards=["tickets"])
    assert [status for status, _ in answers] == [200] * len(clean + redacted) + [400] * len(refused)
    assert [call.body.hex() for call in model.calls[:-2]] == [body for *_, body in clean]
    assert [(b"ACME" in call.body, b"[REDACTED" in call.body) for call in model.calls[-2:]] == [(False, True)] * 2
    assert ["A guard tripped" in text for _, text in answers[-len(refused) :]] == [True] * 6 + [False] * 3
