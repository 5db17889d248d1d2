"""`context/observe`: what the provider's answer teaches about a call."""

from dataclasses import replace

from ullage_protocol.base import JsonObject
from ullage_protocol.errors import InvalidParams
from ullage_protocol.preparing import Observed, ObserveParams
from ullage_server.engine.counting.capacity import Reading
from ullage_server.engine.counting.choice import choose_token_rules
from ullage_server.engine.formats import FORMATS, read_usage
from ullage_server.engine.formats.responses import Answer, read_answer
from ullage_server.engine.messages.conversation import Conversation
from ullage_server.engine.messages.usage import Usage
from ullage_server.engine.session import events, observing
from ullage_server.engine.session.bookkeeping import Bill
from ullage_server.engine.session.state import Session
from ullage_server.engine.window.gauge import GaugedCount
from ullage_server.engine.window.local_servers import after_usage
from ullage_server.engine.window.records import Call, Tip
from ullage_server.runtime.core.followed import tip_of
from ullage_server.runtime.core.windows import BILL
from ullage_server.runtime.core.workspace import Workspace

_THINKING_REFUSED = "The provider refused the thinking in this conversation, so ullage sends it again without that."


async def observe(workspace: Workspace, params: ObserveParams) -> Observed:
    workspace = workspace.steady()

    def work() -> Observed:
        if params.response:
            answer = read_answer(params.response.status, params.response.body)
        elif usage := read_usage(params.usage):
            answer = Answer(usage)
        else:
            raise InvalidParams("usage needs a prompt size, such as input_tokens, prompt_tokens or promptTokenCount.")
        observe_in = _in_a_window if workspace.windows.follows(params.session_id) else _in_a_session
        return observe_in(workspace, params, answer)

    return await workspace.run(work, params.session_id)


def _in_a_session(workspace: Workspace, params: ObserveParams, answer: Answer) -> Observed:
    planned: events.Observed | None = None

    def plan(session: Session) -> events.Observed | None:
        nonlocal planned
        planned = observing.observed(workspace.measure_session(session), answer)
        return planned

    session = workspace.sessions.commit(params.session_id, plan)
    overflow = planned is not None and "cap" in planned
    return Observed(overflow=overflow, retry=overflow, snapshot=workspace.snapshot_of(session, {}))


def _in_a_window(workspace: Workspace, params: ObserveParams, answer: Answer) -> Observed:
    windows, session_id = workspace.windows, params.session_id
    tip = tip_of(windows, session_id)[0]
    name, _, estimate = (params.call_id or tip.call).partition(".")
    row = windows.rows.get(session_id, name)
    call = was = windows.decoded(Call, row) or Call()
    # A history can be prepared twice, and the answer to the first request says nothing about the size of the second.
    is_its_own = row is not None and estimate in ("", str(call.gauge.estimate))
    event, rows = observing.observed(_reading(workspace, tip, call, {}), answer), []
    if event and (window := event.get("window")):
        call = replace(call, windows=call.windows | {tip.model or "": window})
    if event and "usage" in event:
        usage, bill = Usage(**event["usage"]), windows.load(Bill, session_id, BILL) or Bill()
        bill.add_call(usage, tip.model)
        rows.append(windows.row(session_id, BILL, bill))
        if is_its_own and answer.usage:
            call = after_usage(replace(call, is_answered=True, cap=None), tip.model or "", answer.usage)
    elif event and is_its_own:
        call = replace(call, cap=event.get("cap"))
    if refuses := answer.refuses_thinking and is_its_own and call.refused < (length := int(name.partition("-")[0])):
        call = replace(call, refused=length)
    if row and call != was:
        rows.append(windows.row(session_id, name, call, row.key, row.loose_key))
    if rows:
        windows.rows.put(rows, is_lasting=call.is_lasting)
    overflow = event is not None and "cap" in event
    latest = call if name == tip.call else windows.load(Call, session_id, tip.call) or Call()
    snapshot = _reading(workspace, tip, latest, {}).snapshot()
    return Observed(
        overflow=overflow, retry=overflow or refuses, note=_THINKING_REFUSED if refuses else None, snapshot=snapshot
    )


def reading_of(workspace: Workspace, session_id: str, overrides: JsonObject) -> Reading:
    """Of a conversation that `context/prepare` follows. It needs none of its text."""
    tip = tip_of(workspace.windows, session_id)[0]
    return _reading(workspace, tip, workspace.windows.load(Call, session_id, tip.call) or Call(), overrides)


def _reading(workspace: Workspace, tip: Tip, call: Call, overrides: JsonObject) -> Reading:
    preferences, gauge = workspace.preferences(), call.gauge
    settings = (
        preferences.settings | tip.settings | {key: value for key, value in overrides.items() if value is not None}
    )
    model = settings.get("model")
    return Reading(
        Conversation(tip.format, "session", compactions=call.compactions),
        GaugedCount(choose_token_rules(settings, model, tip.format), FORMATS[tip.format], gauge, model),
        settings,
        model,
        preferences.window_of,
        observed_reply=gauge.output if call.is_answered and gauge.replies_then == call.replies else 0,
        learnt_window=call.windows.get(model or ""),
        cap=call.cap,
        output_cap=tip.output_cap,
    )
