"""Adds each answered call of an agent to its conversation's account."""

import time
from dataclasses import replace

from ullage_protocol.account import Charge
from ullage_protocol.preparing import Unfitted, UnfittedParams
from ullage_server.engine.counting.capacity import Reading
from ullage_server.engine.formats.requests import read_url
from ullage_server.engine.formats.responses import read_answer
from ullage_server.engine.messages.usage import Usage
from ullage_server.engine.window.account import Paid, charge_for
from ullage_server.engine.window.records import Call
from ullage_server.runtime.core import accounts
from ullage_server.runtime.core.followed import reading_at
from ullage_server.runtime.core.ports import Row
from ullage_server.runtime.core.windows import ACCOUNT
from ullage_server.runtime.core.workspace import Workspace


def charged(
    workspace: Workspace, session_id: str, call: Call, reading: Reading, reported: Usage | None
) -> tuple[Call, Charge, Row]:
    """Gives the call with its new baseline, and the account's row. Both are yet to be stored."""
    baseline, tokens = call.baseline, call.gauge.tokens
    usage = reported or baseline.likely_usage(tokens, reading.model)
    sent = tokens if usage.is_sum else usage.prompt
    if usage.prompt < sent and usage.cache_read is None:  # a local server has left out what it had cached
        usage = Usage(sent, usage.output, sent - usage.prompt)
    after, charge = baseline.answered(
        Paid(reading.model, usage), sent, reading.window()[0], workspace.preferences().rates_of
    )
    charge.estimated_calls = int(reported is None)
    charge.local_calls = int(bool(charge.unpriced_calls and call.served))
    account, keys = accounts.load(workspace.windows, session_id)
    account = account.after(charge, baseline.shrink and baseline.shrink._replace(after=sent))
    row = workspace.windows.row(session_id, ACCOUNT, replace(account, has_replies=bool(call.replies)), *keys)
    return replace(call, baseline=after), charge, row


async def unfitted(workspace: Workspace, params: UnfittedParams) -> Unfitted:
    workspace = workspace.steady()
    return await workspace.run(lambda: Unfitted(charge=_charge_unfitted(workspace, params)))


def _charge_unfitted(workspace: Workspace, params: UnfittedParams) -> Charge | None:
    windows, preferences = workspace.windows, workspace.preferences()
    now = time.time() if params.at is None else params.at
    usage = read_answer(params.response.status, params.response.body).usage
    standing = accounts.of_conversation(windows, params.conversation_id)
    model = params.model or read_url(params.url or "")[1] or (standing.tip.model if standing else None)
    paid = [Paid(model, usage)] if usage and usage.prompt else []
    charge = charge_for(paid, paid, now, preferences.rates_of) if paid else Charge()
    if standing:
        session_id, call, rows = standing.session_id, standing.call, []
        baseline = replace(call.baseline, at=now)
        # If it was the whole history, it has cost more than the agent's own prompt would have.
        if paid and model == baseline.model and paid[0].usage.prompt >= baseline.sent + baseline.left_out / 2:
            window = reading_at(preferences, standing.tip, call, {}).window()[0]
            baseline, charge = baseline.answered(
                paid[0], paid[0].usage.prompt, window, preferences.rates_of, is_fitted=False
            )
            if row := windows.rows.get(session_id, standing.tip.call):
                rows = [windows.row(session_id, row.name, replace(call, baseline=baseline), row.key, row.loose_key)]
        account, keys = accounts.load(windows, session_id)
        account = account.after(charge.model_copy(update={"unfitted_calls": 1}), None)
        windows.rows.put([*rows, windows.row(session_id, ACCOUNT, account, *keys)], is_lasting=call.is_lasting)
    return charge.model_copy(update={"unfitted_calls": 1}) if paid else None
