"""The typed client, from the installed tarball, against a real server."""

import os
import re
import select
import subprocess

from tests.support import ROOT, TIMEOUT, program, user


def test_the_types_fit_the_sdks_and_the_manual_and_catch_mistakes(app):
    examples = re.findall("```ts\n(.*?)```", (ROOT / "docs/typescript.md").read_text(), re.S)
    for number, example in enumerate(examples):
        (app / f"example{number}.ts").write_text(example)
    tsc = app.parent / "node_modules/typescript/bin/tsc"
    done = subprocess.run([program("node"), tsc], cwd=app, capture_output=True, text=True)
    assert (bool(examples), done.returncode, done.stdout) == (True, 0, "")


def test_commonjs_can_require_it(node):
    shown = node("--input-type=commonjs", "--print", 'JSON.stringify(Object.keys(require("ullage")))')
    assert shown == [["Client", "Disconnected", "UllageError", "ullageFetch"]]


def test_node_exits_without_a_close_and_its_server_follows(script, ullage):
    shown = script("""
        const client = new Client();
        await client.call("session/create", { sessionId: "a" });
        await client.call("context/subscribe", { sessionId: "a" });
        client.call("context/count", { text: "Hello, world!" }).then(show);
    """)
    assert shown == [{"tokens": 4}]
    try:
        server = os.pidfd_open(int(ullage.with_name("server.pid").read_text()))
    except ProcessLookupError:
        return
    assert select.select([server], [], [], TIMEOUT)[0]
    os.close(server)


def test_node_exits_even_if_its_server_has_stopped_reading(script):
    shown = script("""
        const [client, abort] = [new Client({ command: ["sleep", "600"] }), new AbortController()];
        const call = client.call("context/count", { text: "a".repeat(5_000_000) }, { signal: abort.signal });
        abort.abort();
        await call.catch((error) => show(error.name));
    """)
    assert shown == ["AbortError"]


def test_any_text_comes_back_and_errors_are_typed(script):
    same, missing, misspelt, too_deep, relative = script(
        """
        const client = new Client({ memory: true });
        const content = "line\\u2028half \\ud83d é🍋 ".repeat(20_000);
        await client.call("session/create", { sessionId: "a", model: "gpt-4o" });
        await client.call("session/append", { sessionId: "a", messages: [{ role: "user", content }] });
        show((await client.call("session/get", { sessionId: "a" })).request.messages[0].content === content);
        const fail = (error) => show([error instanceof UllageError, error.code, error.kind, error.message]);
        await client.call("session/load", { sessionId: "b" }).catch(fail);
        await client.call("context/count", { txet: "" }).catch(fail);
        await client.call("context/count", { request: JSON.parse("[".repeat(300) + "]".repeat(300)) }).catch(fail);
        process.chdir(docs);
        show((await client.call("context/snapshot", { path: "sample.jsonl" })).usedTokens);
        """,
        docs=ROOT / "docs",
    )
    assert (same, missing[:3], too_deep[:2]) == (True, [True, 1001, "notFound"], [True, -32700])
    assert "Did you mean text?" in misspelt[3]
    assert relative > 0


def test_handlers_progress_and_cancellation(script):
    roles = ["user", "assistant"]
    messages = [{"role": roles[turn % 2], "content": f"Turn {turn}. " + "word " * 300} for turn in range(20)]
    aborted, summarized, steps, failed, changed = script(
        """
        const abort = new AbortController();
        const [change, steps] = [Promise.withResolvers(), []];
        let complete = () => (abort.abort(), new Promise(() => {}));
        const handlers = { "client/complete": () => complete(), "context/changed": change.resolve };
        const client = new Client({ handlers });
        const fit = { request: { model: "gpt-4o", messages }, budget: 4000, summarizer: "client" };
        await client.call("context/fit", fit, { signal: abort.signal }).catch((error) => show(error.name));
        complete = async () => ({ text: "They spoke of lemons." });
        show(await client.call("context/fit", fit, { onProgress: (step) => steps.push(step.kind) }));
        show(steps);
        complete = () => Promise.reject(new Error("No model today."));
        show((await client.call("context/fit", fit)).notes);
        await client.call("session/create", { sessionId: "a" });
        await client.call("context/subscribe", { sessionId: "a" });
        await client.call("session/append", { sessionId: "a", messages });
        const waiting = setInterval(() => {}, 1000);
        show(await change.promise);
        clearInterval(waiting);
        """,
        messages=[*messages, user("And now?")],
    )
    assert aborted == "AbortError"
    assert "They spoke of lemons." in str(summarized["request"])
    assert (steps[0], steps[-1]) == ("begin", "end")
    assert "The client failed client/complete" in str(failed)
    assert changed["snapshot"]["usedTokens"] > 0


def test_a_killed_server_is_replaced_and_a_closed_client_stays_closed(script, ullage):
    shown = script(
        """
        const client = new Client();
        const fail = (error) => show([error instanceof Disconnected, error.message]);
        const pid = () => Number(readFileSync(pidFile));
        await client.call("session/create", { sessionId: "kept" });
        process.kill(pid(), "SIGKILL");
        await client.call("session/list", {}).catch(fail);
        show((await client.call("session/load", { sessionId: "kept" })).sessionId);
        const underWay = client.call("session/list", {}).catch(fail);
        await client.close();
        await underWay;
        await client.call("session/list", {}).catch(fail);
        try { process.kill(pid(), 0); } catch (error) { show(error.code); }
        """,
        pidFile=ullage.with_name("server.pid"),
    )
    closed = [True, "The client is closed."]
    assert shown == [[True, "The server was killed by SIGKILL."], "kept", closed, closed, "ESRCH"]


def test_a_server_that_does_not_start_is_explained(script):
    shown = script("""
        const shell = (line) => ["sh", "-c", line];
        for (const command of [["no-such-ullage"], shell("echo Broken. >&2; exit 3"), shell("echo 7; cat")]) {
          await new Client({ command }).call("session/list", {}).catch((error) => show(error.message));
        }
    """)
    assert shown == [
        "Cannot start no-such-ullage (ENOENT). Install ullage, or give the client its command.",
        "The server exited with status 3: Broken.",
        "The server sent something that is not JSON-RPC.",
    ]
