"""Finds the accounts of an agent's conversation. It may span many sessions: rewinds, side requests and sub-agents."""

from dataclasses import dataclass

from ullage_server.engine.window.account import Account
from ullage_server.engine.window.history import digest_of
from ullage_server.engine.window.records import Call, Tip
from ullage_server.runtime.core.followed import tip_of
from ullage_server.runtime.core.ports import Row
from ullage_server.runtime.core.windows import ACCOUNT, Windows


@dataclass(frozen=True)
class Standing:
    """Of the session in which the conversation goes on."""

    session_id: str
    tip: Tip
    call: Call
    at: float  # when ullage last heard of it
    account: Account
    branches: list[Account]  # of the same agent, oldest first, this one included
    sub_agents: list[Account]


def _key(windows: Windows, conversation_id: str) -> str:
    return digest_of(windows.rows.salt(), ACCOUNT, conversation_id)


def new_row(windows: Windows, session_id: str, conversation_id: str | None, *, has_replies: bool) -> Row:
    """A sub-agent's id is its parent's, a slash and its own. So the loose key leads from a parent to them all."""
    keys = [_key(windows, each) for each in (conversation_id, conversation_id.split("/")[0])] if conversation_id else []
    return windows.row(session_id, ACCOUNT, Account(has_replies=has_replies), *keys)


def load(windows: Windows, session_id: str) -> tuple[Account, tuple[str | None, str | None]]:
    """With the keys of its row."""
    row = windows.rows.get(session_id, ACCOUNT)
    return windows.decoded(Account, row) or Account(), (row.key, row.loose_key) if row else (None, None)


def of_conversation(windows: Windows, conversation_id: str | None) -> Standing | None:
    """By the agent's own id, which its requests and its transcript both have."""
    if not conversation_id or not windows.rows.may_have_any():
        return None
    branches, sub_agents = _under(windows, _key(windows, conversation_id))
    followed = (row for row, account in sorted(branches, key=lambda each: (each[1].has_replies, each[0].at))[::-1])
    latest = next((row for row in followed if windows.follows(row.session_id)), None)
    return latest and _standing(windows, latest.session_id, branches, sub_agents)


def of_session(windows: Windows, session_id: str) -> Standing:
    key = load(windows, session_id)[1][0]
    return _standing(windows, session_id, *(_under(windows, key) if key else ([], [])))


def _under(windows: Windows, key: str) -> tuple[list[tuple[Row, Account]], list[Account]]:
    rows = sorted(windows.rows.find([key]), key=lambda row: row.at)
    found = [(row, account) for row in rows if (account := windows.decoded(Account, row))]
    return [each for each in found if each[0].key == key], [account for row, account in found if row.key != key]


def _standing(
    windows: Windows, session_id: str, branches: list[tuple[Row, Account]], sub_agents: list[Account]
) -> Standing:
    tip, tip_row = tip_of(windows, session_id)
    call = windows.load(Call, session_id, tip.call) or Call()
    own = next((account for row, account in branches if row.session_id == session_id), None)
    account, at = own or load(windows, session_id)[0], max([tip_row.at, *(row.at for row, _ in branches)])
    every = [each for _, each in branches] + ([] if own else [account])
    return Standing(session_id, tip, call, at, account, every, sub_agents)
