"""A session that has let go of its old messages behaves as one that holds them all."""

import base64
import random

import psycopg
import pytest

from tests.stand_ins.agent import Agent, holds, start
from tests.stand_ins.media import add_to_result, image
from tests.stand_ins.provider_rules import listed
from tests.support import SERVE, assistant, user

ON_BOTH_STORES = pytest.mark.parametrize("server", ["files", "postgres"], indirect=True)


@pytest.fixture
def server(request, home, start_server):
    if getattr(request, "param", None) == "postgres":
        (home / "config.toml").write_text(f'[store]\nurl = "{request.getfixturevalue("postgres").url}"')
    return start_server()


def actions(name, seed):
    """Calls that write about a megabyte, so that several checkpoints fall among them."""
    agent, chance = Agent(name, seed), random.Random(seed)
    request = start(name)
    listed(request).append(agent.user())
    yield "session/create", {"request": request, "model": agent.model, "format": name}
    yield "inject/add", {"rule": {"trigger": "everyNTurns", "value": 7, "content": "Run the tests."}}
    for number in range(110):
        scratch = start(name)
        listed(scratch).clear()
        agent.step(scratch, [chance.choice([5, 300, 4000])])
        usage = {"input_tokens": chance.randrange(5000, 9000), "output_tokens": 60}
        yield "session/append", {"messages": listed(scratch), "usage": usage, "idempotencyKey": f"key{number}"}
        yield "context/fit", {"budget": 12_000}
        yield chance.choice(
            [
                ("context/snapshot", {}),
                ("context/report", {}),
                ("section/set", {"label": "Rules", "content": agent.text(5)}),
                ("session/append", {"messages": [*agent.reply(scratch)[0], agent.user()]}),
                ("context/recall", {"handle": f"m{chance.randrange(2 * number + 1)}", "raw": True}),
                ("context/recall", {"handle": f"m{number // 2}-m{number}"}),
                ("session/undo", {}) if number % 5 == 0 else ("context/digest", {}),
                ("context/pin", {"index": 3, "pinned": number % 9 == 0}),
                ("session/update", {"custom": {"at": number}}),
            ]
        )


def outcome(server, method, params):
    server.begin(method, sessionId="s", **params)
    reply = server.receive()
    result = reply.get("result") or reply["error"]
    if "cost" in result:  # these two cover only the calls since the checkpoint
        del result["advice"], result["cost"]["misses"]
    return {key: value for key, value in result.items() if key not in ("createdAt", "updatedAt")}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("server", "name", "seed"),
    [("files", "anthropic", 1), ("postgres", "openai-responses", 2), ("files", "gemini", 3)],
    indirect=["server"],
)
def test_a_checkpoint_and_the_tail_equal_a_full_replay(server, start_server, home, name, seed):
    # A store in memory makes no checkpoints, so it gives what the events alone lead to.
    whole = start_server(command=[*SERVE, "--memory"])
    for number, (method, params) in enumerate(actions(name, seed)):
        if number % 110 == 109:
            server.kill()
            server = start_server()
        assert outcome(server, method, params) == outcome(whole, method, params), (number, method)
    assert checkpoints(home) == 1


def test_the_bill_keeps_each_calls_model_and_tier_past_a_checkpoint(server, start_server, home):
    whole = start_server(command=[*SERVE, "--memory"])
    costs = []
    for each in (server, whole):
        each.call("session/create", sessionId="s", request=[user("Go.")])
        for model, tokens in [("claude-sonnet-4-5", 200_000), ("claude-sonnet-4-5", 200_001), ("gpt-4o", 100_000)]:
            each.call("session/update", sessionId="s", model=model)
            usage = {"input_tokens": tokens, "output_tokens": 0}
            each.call("session/append", sessionId="s", messages=[assistant("Done."), user("More.")], usage=usage)
        each.call("session/append", sessionId="s", messages=[assistant("word " * 60_000)])  # enough for a checkpoint
        costs.append(each.call("context/report", sessionId="s")["cost"])
    assert checkpoints(home) == 1
    for cost in costs:  # $3 a million, $6 above 200,000 tokens, and $2.50
        by_model = [(each["model"], each["calls"], each["dollars"]) for each in cost["byModel"]]
        assert by_model == [("claude-sonnet-4-5", 2, 1.800006), ("gpt-4o", 1, 0.25)]


def database(home):
    config = home / "config.toml"
    return psycopg.connect(config.read_text().split('"')[1], autocommit=True) if config.exists() else None


def checkpoints(home):
    if connection := database(home):
        with connection:
            return connection.execute("SELECT count(*) FROM ullage_checkpoints").fetchone()[0]
    return len(list((home / "sessions").glob("*.checkpoint")))


@pytest.fixture
def old(server):
    """A session whose first messages are only in its journal."""
    agent = Agent("anthropic")
    opening = [
        user("Go."),
        assistant("Edit src/deep/zebra_loader.py: readConfigFile fails. 数据库连接超时了"),
        user("Yes."),
    ]
    server.call("session/create", sessionId="s", model=agent.model)
    server.call("session/append", sessionId="s", messages=opening, idempotencyKey="first")
    for batch in range(6):
        request = {"messages": []}
        for _ in range(20):
            agent.step(request, [800])
        server.call(
            "session/append",
            sessionId="s",
            messages=[*request["messages"], *agent.reply(request)[0], user(f"On {batch}.")],
        )
        server.call("context/fit", sessionId="s", budget=6000)
    return opening


def finds_the_opening(server, query="zebra_loader.py"):
    return server.call("context/recall", sessionId="s", query=query)["items"][0]["handle"] == "m1"


@ON_BOTH_STORES
def test_recall_finds_paths_pieces_of_names_and_cjk_text(old, start_server):
    server = start_server()
    for query in (
        "deep/zebra_loader.py",
        "ConfigFile",
        "configfile",
        "zebr",
        "连接超时",
        "why does the parser say zebra",
    ):
        assert finds_the_opening(server, query), query


@ON_BOTH_STORES
def test_recall_finds_a_line_in_a_written_file_and_a_name_that_starts_with_another(server):
    written = {"type": "tool_use", "id": "c", "name": "write", "input": {"text": "package x\nquokka()\n\twombat()"}}
    result = {"type": "tool_result", "tool_use_id": "c", "content": "C:\\new\\getUserById.go"}
    messages = [user("Go."), assistant([written]), user([result]), assistant("getUser " + "word " * 60_000)]
    server.call("session/create", sessionId="s", request=messages)
    for query, handle in {"quokka": "m1", "wombat": "m1", "new": "m2", "getUser": "m2"}.items():
        items = server.call("context/recall", sessionId="s", query=query)["items"]
        assert handle in [item["handle"].partition(".")[0] for item in items], query


@ON_BOTH_STORES
def test_the_first_append_can_still_be_retried(old, server):
    for number in range(510):
        server.call("session/append", sessionId="s", messages=[], idempotencyKey=f"k{number}")
    server.call("session/append", sessionId="s", messages=[assistant("word " * 200_000)])
    assert server.call("session/append", sessionId="s", messages=old, idempotencyKey="first")["revision"] == 2


@pytest.mark.parametrize("suffix", [".checkpoint", ".index"])
@pytest.mark.parametrize("harm", ["lose", "cut", "overwrite"])
def test_a_lost_or_damaged_checkpoint_or_index_is_made_again(old, server, start_server, home, suffix, harm):
    before, path = server.call("session/get", sessionId="s"), home / "sessions" / f"s{suffix}"
    data = path.read_bytes()
    damaged = data[: len(data) // 2] if harm == "cut" else b"x" * len(data)
    path.unlink() if harm == "lose" else path.write_bytes(damaged)
    server = start_server()
    assert (server.call("session/get", sessionId="s"), finds_the_opening(server)) == (before, True)
    assert path.read_bytes() not in (b"", damaged)


def test_no_recall_fails_on_damage_inside_the_index(old, server, home):
    path = home / "sessions/s.index"
    data = path.read_bytes()
    pages = [data[:at] + bytes(4096) + data[at + 4096 :] for at in range(4096, 6 * 4096, 4096)]
    for damaged in [*pages, data.replace(b"CREATE TABLE", b"CREATE \xffABLE"), data.replace(b"sequence", b"sequenze")]:
        path.write_bytes(damaged)
        assert finds_the_opening(server)


def test_a_journal_from_elsewhere_is_not_searched_with_the_index_of_the_last(old, server, home):
    server.call("session/create", sessionId="t")
    for text in ("Hello.", "The okapi.", *["word " * 9000] * 20):
        server.call("session/append", sessionId="t", messages=[user(text)])
    (home / "sessions/s.jsonl").write_bytes((home / "sessions/t.jsonl").read_bytes())
    assert finds_the_opening(server, "okapi")


@pytest.mark.parametrize("server", ["postgres"], indirect=True)
def test_so_they_are_in_postgresql(old, server, start_server, home):
    before = server.call("session/get", sessionId="s")
    with database(home) as connection:
        connection.execute("UPDATE ullage_checkpoints SET line = 'x'; DELETE FROM ullage_index")
    server = start_server()
    assert (server.call("session/get", sessionId="s"), finds_the_opening(server)) == (before, True)


@pytest.mark.parametrize("is_saved", [False, True])
def test_damage_before_the_checkpoint_is_found_and_mended_from_a_backup(old, server, start_server, home, is_saved):
    if is_saved:
        server.call("session/save", sessionId="s")
    journal = home / "sessions" / "s.jsonl"
    journal.write_bytes(journal.read_bytes().replace(b"zebra_loader", b"zebra_l0ader"))
    server = start_server()
    if is_saved:
        assert (bool(server.call("session/load", sessionId="s")["problems"]), finds_the_opening(server)) == (True, True)
    else:
        assert server.error("session/load", sessionId="s").data["line"] == 4


@ON_BOTH_STORES
def test_media_is_stored_once_and_everything_goes_with_the_session(server, start_server, home):
    agent, data = Agent("anthropic", thinks=True), base64.b64encode(random.Random(1).randbytes(300_000)).decode()
    request = agent.loop(0)
    for _ in range(12):
        agent.step(request, [5])
        add_to_result("anthropic", listed(request)[-1], image("anthropic", data))
    server.call("session/create", sessionId="s", request=request)
    server.call("context/fit", sessionId="s", budget=8000)
    server.call("session/save", sessionId="s")
    assert holds(start_server().call("context/recall", sessionId="s", handle="m2", raw=True), data)

    def stored_bytes():
        if connection := database(home):
            with connection:
                tables = {"records": "line", "media": "data", "checkpoints": "line", "index": "terms::text"}
                sums = (
                    f"SELECT coalesce(sum(length({column})), 0) FROM ullage_{name}" for name, column in tables.items()
                )
                return sum(connection.execute(query).fetchone()[0] for query in sums)
        return sum(path.stat().st_size for path in (home / "sessions").rglob("*") if path.is_file())

    assert len(data) < stored_bytes() < 1.3 * len(data)
    server.call("session/delete", sessionId="s")
    assert stored_bytes() == 0
