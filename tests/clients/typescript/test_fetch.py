"""What `ullageFetch()` does to URLs, headers and bytes, called as a plain `fetch`."""

import json

import pytest

from tests.clients.python.http_support import KEYS_IN_HEADERS, KEYS_IN_QUERY, QUOTING_KEYS
from tests.stand_ins.replies import failed_response
from tests.stand_ins.streaming_provider import Fail, overflow
from tests.support import assistant, user

REQUEST = {"model": "claude-sonnet-4-6", "max_tokens": 100, "messages": [user("Hi 🍋")]}
LONG = {**REQUEST, "messages": [user("Go."), *[assistant("well " * 300), user("And?")] * 80]}
# A real client that shows what it sends to its server, and lets a test add to what comes back.
WATCHED = """
    const asked = [];
    let added = {};
    class Watched extends Client {
      async call(method, params, options) {
        if (method !== "daemon/status") asked.push({ method, ...params });
        return { ...(await super.call(method, params, options)), ...added };
      }
    }
    const client = new Watched();
"""


def test_an_unchanged_request_keeps_its_bytes_and_no_key_reaches_the_server(script, model):
    body = json.dumps(REQUEST, indent=3, ensure_ascii=False)
    quoting = Fail(400, {"error": {"message": "Neither header-secret nor query-secret has credit."}})
    model.script[1] = lambda call: model.script.update({1: Fail(401, {"error": "Bad key: head…cret"})}) or quoting
    *responses, asked = script(
        WATCHED
        + """
        added = { headers: { "anthropic-beta": "b, c" } };
        const headers = { "x-api-key": "header-secret", "anthropic-beta": "a,b", "x-session-id": "s1" };
        const [send, init] = [ullageFetch({ client }), { method: "post", headers, body }];
        for (const args of [
          [url, init],
          [new URL(url), { ...init, body: Buffer.from(body) }],
          [new Request(url, init)],
          [url, { ...init, body: new Blob([body]).stream(), duplex: "half" }],
        ]) {
          const response = await send(...args);
          show([response.status, response.url, response.headers.get("request-id"), await response.json()]);
        }
        show(asked);
        """,
        url=(url := f"{model.url}/v1/messages?key=query-secret"),
        body=body,
    )
    assert [(call.body, call.headers["anthropic-beta"]) for call in model.calls] == [(body.encode(), "a,b,c")] * 4
    assert responses[0] == [400, url, "req_1", quoting.body]
    assert [response[0] for response in responses] == [400, 401, 200, 200]
    assert (asked[0]["url"], asked[0]["conversationId"]) == (f"{model.url}/v1/messages", "s1")
    assert "cret" not in json.dumps(asked)


def test_what_cannot_be_edited_passes_untouched_unless_a_guard_is_set(script, model, home):
    body = json.dumps(REQUEST)
    others = [["/v1/messages", {}], ["/v1/embeddings", {"method": "POST", "body": body}]]
    unchecked = [
        ["/v1/messages", {"method": "POST", "body": "Private words"}],
        ["/v1/messages", {"method": "POST", "body": body, "headers": {"content-encoding": "br"}}],
        ["/v1/messages", {"method": "POST", "body": "[]", "headers": {"authorization": "AWS4-HMAC-SHA256 x"}}],
        ["/model/m/invoke", {"method": "POST", "body": "[]"}],
    ]
    source = """
        for (const [path, init] of requests) {
          const response = await ullageFetch({ budget: 1000 })(url + path, init);
          show((await response.json()).error?.type === "ullage_refused");
        }
    """
    assert script(source, url=model.url, requests=others + unchecked) == [False] * 6
    assert [call.body.decode() for call in model.calls] == [init.get("body", "") for _, init in others + unchecked]
    (home / "config.toml").write_text("guard_appends = 'reject'")
    assert script(source, url=model.url, requests=others + unchecked) == [False] * 2 + [True] * 4
    assert len(model.calls) == 8


@pytest.mark.parametrize(
    ("config", "options", "status"),
    [
        (None, {}, 200),
        (b"guard_appends = 'redact'", {"guardAppends": "off"}, 200),
        (b"keep_days = 1", {}, 400),
    ],
)
def test_without_a_server_any_config_file_may_set_a_guard(
    script, node, model, home, monkeypatch, config, options, status
):
    monkeypatch.delenv("ULLAGE_HOME")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home))
    (home / "ullage").mkdir()
    if config:
        (home / "ullage/config.toml").write_bytes(config)
    shown = script(
        """
        const send = ullageFetch({ ...options, client: new Client({ command: ["no-such-ullage"] }) });
        for (const _ of [1, 2]) show((await send(url, { method: "POST", body })).status);
        """,
        url=f"{model.url}/v1/messages",
        body=json.dumps(REQUEST),
        options=options,
    )
    assert shown == [status] * 2
    assert node.stderr.count("UllageWarning: ullage sent a request unchanged.") == (1 if status == 200 else 0)


@pytest.mark.parametrize(("config", "status"), [("guard_appends = 'reject'", 400), ("guard_appends = 'off'", 200)])
def test_the_servers_last_word_on_guards_outlives_it(script, model, home, config, status):
    (home / "config.toml").write_text(config)
    source = """
        const client = new Client();
        for (const _ of [1, 2]) {
          show((await ullageFetch({ client })(url, { method: "POST", body })).status);
          await client.close();
        }
    """
    assert script(source, url=f"{model.url}/v1/messages", body=json.dumps(REQUEST)) == [200, status]


def test_a_report_names_its_call_and_quotes_no_key_and_each_warning_comes_once(script, model):
    model.script[1] = Fail(400, QUOTING_KEYS)
    *warnings, asked = script(
        WATCHED
        + """
        const noteCodes = ["overBudget", "windowInferred", "storeFailed"];
        for (const n of [1, 2]) {
          added = { callId: `call-${n}`, noteCodes, notes: [`It is ${n} over.`, "A guess.", "The disk is full."] };
          await (await ullageFetch({ client, onWarning: show })(url, { method: "POST", headers, body })).text();
        }
        show(asked);
        """,
        url=f"{model.url}/v1/messages?{KEYS_IN_QUERY}",
        headers=KEYS_IN_HEADERS,
        body=json.dumps(REQUEST),
    )
    assert warnings == ["ullage fitted a request. It is 1 over.", "ullage fitted a request. The disk is full."]
    assert [each["callId"] for each in asked if each["method"] == "context/observe"] == ["call-1", "call-2"]
    assert "Bad: " in json.dumps(asked) and "hush" not in json.dumps(asked)


def test_guards_that_would_do_nothing_are_a_mistake(script, model, home):
    (message,) = script('try { ullageFetch({ guards: ["secrets"] }); } catch (error) { show(error.message); }')
    assert "Set guardAppends" in message
    (home / "config.toml").write_text("guard_appends = 'off'")
    source = 'show(await (await ullageFetch({ guards: ["secrets"] })(url, { method: "POST", body })).text());'
    (answer,) = script(source, url=f"{model.url}/v1/messages", body=json.dumps(REQUEST))
    assert ("Set guardAppends" in answer, model.calls) == (True, [])


def test_the_caller_gets_the_overflow_when_nothing_more_can_be_done(script, model):
    def overflow_again(call):
        model.script[1] = overflow_again
        return overflow(call.api, call.tokens, call.tokens * 3 // 4)

    model.script[1] = overflow_again
    retried, too_small, warnings = script(
        """
        const warnings = [];
        for (const budget of [undefined, 5]) {
          const send = ullageFetch({ budget, onWarning: (text) => warnings.push(text) });
          const headers = { "content-length": String(Buffer.byteLength(body)) };
          show(await (await send(url, { method: "POST", headers, body })).json());
        }
        show(warnings);
        """,
        url=f"{model.url}/v1/messages",
        body=json.dumps(LONG),
    )
    first, second, third, *smallest = (call.tokens for call in model.calls)
    assert first > second > third > smallest[-1]
    assert f"too long: {third} tokens" in retried["error"]["message"]
    assert f"too long: {smallest[-1]} tokens" in too_small["error"]["message"]
    assert any("The budget of 5 tokens cannot be met" in warning for warning in warnings)


def test_an_overflow_is_found_behind_large_opening_events(script, model):
    model.script[1] = failed_response("m" * 150_000, overflow("openai-responses", 0, 0).body["error"])
    shown = script(
        'show((await (await ullageFetch()(url, { method: "POST", body })).text()).includes("response.completed"));',
        url=f"{model.url}/v1/responses",
        body=json.dumps({"model": "gpt-5", "input": LONG["messages"], "stream": True}),
    )
    assert (shown, len(model.calls)) == ([True], 2)


def test_a_summarizer_that_fails_is_reported(script, model):
    (warning,) = script(
        'await ullageFetch({ budget: 8000, summarizer: "client", onWarning: show })(url, { method: "POST", body });',
        url=f"{model.url}/v1/messages",
        body=json.dumps(LONG),
    )
    assert warning.startswith("ullage fitted a request. No summary was made.")


def test_a_stream_is_observed_once_however_it_ends(script, model):
    model.flowing.clear()
    stalled, large, broken, aborted, observed = script(
        WATCHED
        + """
        const init = { method: "POST", body };
        const sendWith = (fetch) => ullageFetch({ client, fetch, contextWindow: 9000 })(url, init);
        const answering = (source) => async () => new Response(new ReadableStream(source));

        await (await sendWith(fetch)).body.cancel();

        const abort = new AbortController();
        await ullageFetch({ client })(url, { ...init, signal: abort.signal });
        abort.abort();

        let upstream;
        const start = (out) => (upstream = out).enqueue(Buffer.from("data: 1\\n\\n"));
        const slow = await sendWith(answering({ start }));
        upstream.enqueue(Buffer.from("data: late\\n\\n"));
        upstream.close();
        show(await slow.text());

        const chunks = ["first", ...Array(200).fill("x".repeat(100_000)), "last"];
        const pull = (out) => (chunks.length ? out.enqueue(Buffer.from(chunks.shift())) : out.close());
        show((await (await sendWith(answering({ pull }))).text()).length);

        const failing = await sendWith(answering({ pull: (out) => out.error(new Error("Reset.")) }));
        await failing.text().catch((error) => show(error.message));

        await ullageFetch({ client })(url, { ...init, signal: abort.signal }).catch((error) => show(error.name));
        const bodies = asked.filter(({ response }) => response).map(({ response }) => response.body);
        show(bodies.map((text) => [text.slice(0, 20), text.slice(-4), text.length]));
        """,
        url=f"{model.url}/v1/messages",
        body=json.dumps({**REQUEST, "stream": True}),
    )
    assert (stalled, large, broken, aborted) == ("data: 1\n\ndata: late\n\n", 20_000_009, "Reset.", "AbortError")
    starts = [start for start, _, _ in observed]
    assert starts == ["event: message_start"] * 2 + ["data: 1\n\ndata: late\n", "first" + "x" * 15, ""]
    assert observed[3][1] == "last" and observed[3][2] < 4_000_000
    assert len(model.calls) == 2


def test_a_server_that_hangs_counts_as_down(script, model):
    shown = script(
        """
        const { mock } = await import("node:test");
        mock.timers.enable({ apis: ["setTimeout"] });
        const client = new Client({ command: ["sh", "-c", "cat > /dev/null"] });
        const onWarning = (text) => (show(text), mock.timers.reset());
        setImmediate(() => mock.timers.tick(60_000));
        show((await ullageFetch({ client, onWarning })(url, { method: "POST", body })).status);
        """,
        url=f"{model.url}/v1/messages",
        body=json.dumps(REQUEST),
    )
    assert shown == ["ullage sent a request unchanged. The server gave no answer in 60 s.", 200]


def test_a_large_integer_keeps_its_digits_in_an_edited_request(script, model):
    body = json.dumps(LONG | {"metadata": {"order": 2**63 + 1}})
    script(
        'show((await ullageFetch({ budget: 4000 })(url, { method: "post", body })).status);',
        url=f"{model.url}/v1/messages",
        body=body,
    )
    (call,) = model.calls
    assert len(call.body) < len(body) and call.request["metadata"] == {"order": 2**63 + 1}
