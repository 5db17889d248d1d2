"""`context/observe`: what the provider's answer teaches about a call."""

from dataclasses import replace

from ullage_protocol.errors import InvalidParams
from ullage_protocol.preparing import Observed, ObserveParams
from ullage_server.engine.formats import read_usage
from ullage_server.engine.formats.responses import Answer, read_answer
from ullage_server.engine.messages.usage import Usage
from ullage_server.engine.session import events, observing
from ullage_server.engine.session.bookkeeping import Bill
from ullage_server.engine.session.state import Session
from ullage_server.engine.window.local_servers import after_usage
from ullage_server.engine.window.records import Call
from ullage_server.runtime.core.followed import reading_at, tip_of
from ullage_server.runtime.core.windows import BILL
from ullage_server.runtime.core.workspace import Workspace
from ullage_server.runtime.usecases.charging import charged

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
    reading = reading_at(workspace.preferences(), tip, call, {})
    event, rows, charge = observing.observed(reading, answer), [], None
    usage = Usage(**event["usage"]) if event and "usage" in event else None
    if usage or (is_its_own and not answer.is_error):
        billed, charge, account = charged(workspace, session_id, call, reading, usage)
        call, rows = billed if is_its_own else call, [account]
    if event and (window := event.get("window")):
        call = replace(call, windows=call.windows | {tip.model or "": window})
    if usage:
        bill = windows.load(Bill, session_id, BILL) or Bill()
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
    snapshot = reading_at(workspace.preferences(), tip, latest, {}).snapshot()
    return Observed(
        overflow=overflow,
        retry=overflow or refuses,
        note=_THINKING_REFUSED if refuses else None,
        snapshot=snapshot,
        charge=charge,
    )
