"""Shows ullage at work on an agent's conversation, whether a request names its session or its transcript."""

from dataclasses import dataclass, replace
from typing import TypeVar

from ullage_protocol.account import OpenWarning, UnderUllage, WarningCode
from ullage_protocol.base import JsonObject
from ullage_protocol.context import Snapshot
from ullage_protocol.errors import NotFound
from ullage_protocol.report import Compaction
from ullage_protocol.seen import Seen, SeenParams
from ullage_protocol.settings import SourceParams
from ullage_server.engine.counting.capacity import Reading
from ullage_server.engine.counting.shares import percent
from ullage_server.engine.messages.conversation import Answered, Conversation
from ullage_server.engine.window import fates
from ullage_server.engine.window.account import added
from ullage_server.engine.window.records import Cut
from ullage_server.engine.window.sending import Memo, Sender
from ullage_server.runtime.core import accounts
from ullage_server.runtime.core.followed import latest_seen, reading_at
from ullage_server.runtime.core.workspace import Workspace

S = TypeVar("S", bound=Snapshot)

_LONGEST_CALL_SECONDS = 900
# A note's own text may quote the conversation, so only its code is stored.
_WARNINGS: dict[WarningCode, tuple[str, str]] = {
    "overBudget": ("over budget", "The budget cannot be met, so ullage sends more. Raise the budget."),
    "instructionsCut": ("instructions cut", "Some instructions had no room. `ullage seen` names them."),
    "requestClipped": ("your message cut", "A message of yours had to be shortened. Raise the budget."),
    "noSummary": ("no summary", "The summarizer failed, so the last compaction has no summary."),
    "unfitted": ("not fitted", "The last call could not be fitted, and was sent as it came."),
    "storeFailed": ("store failed", "The store cannot be written. A restart will miss the prompt cache once."),
    "configBroken": ("config broken", "config.toml has an error. ullage goes on with the settings that it had."),
}


@dataclass(frozen=True)
class Watched:
    standing: accounts.Standing
    reading: Reading  # of the latest request. It has only the totals
    is_active: bool
    own_limit: int | None  # at which the agent itself compacts, if the caller has said so

    @property
    def compactions(self) -> list[Compaction]:
        return [
            Compaction(
                tokens_before=each.before,
                tokens_after=each.after,
                removed=each.removed,
                shortened=each.shortened,
                handles=None,
                by_ullage=True,
            )
            for account in self.standing.branches
            for each in account.shrinks
        ]

    def shown_in(self, snapshot: S) -> S:
        standing, call = self.standing, self.standing.call
        limit = min((each for each in (call.limit, self.own_limit) if each and each > 0), default=None)
        codes = {*call.troubles, *(["unfitted"] if standing.account.was_unfitted else [])} if self.is_active else ()
        under = UnderUllage(
            is_active=self.is_active,
            session_id=standing.session_id,
            limit=limit,
            compactions=max(call.compactions, sum(len(each.shrinks) for each in standing.branches)),
            charge=added([each.charge for each in (*standing.branches, *standing.sub_agents)]),
            warnings=[
                OpenWarning(code=code, label=label, message=message)
                for code, (label, message) in _WARNINGS.items()
                if code in codes
            ],
        )
        changes: JsonObject = {"under_ullage": under}
        if self.is_active and limit:
            used, window = snapshot.used_tokens, snapshot.context_window
            changes |= {"headroom_tokens": max(0, limit - used), "pressure_percent": percent(used, limit)}
            changes |= {"reserve_tokens": max(0, window - limit)} if window else {}
        return snapshot.model_copy(update=changes)


def watched(workspace: Workspace, params: SourceParams, log: Conversation | None = None) -> Watched | None:
    """None for what is not under ullage. `log` is the conversation that `params` names, unless that is a session."""
    windows, standing = workspace.windows, None
    if params.session_id is None:
        standing = accounts.of_conversation(windows, log.own_id if log else None)
    elif windows.follows(params.session_id):
        standing = accounts.of_session(windows, params.session_id)
    if standing is None:
        return None
    reading = reading_at(workspace.preferences(), standing.tip, standing.call, params.chosen())
    has_left = log is not None and params.session_id is None and _has_left(log, standing)
    return Watched(standing, reading, not has_left, None if params.reserve_tokens is None else reading.limit())


def _has_left(log: Conversation, standing: accounts.Standing) -> bool:
    """Whether the transcript ends with a call that ullage knows nothing of. An agent logs a reply as it comes."""
    last = next((each for each in reversed(log.history) if isinstance(each, Answered)), None)
    if last is None or last.at is None or last.usage.prompt == standing.call.baseline.sent:
        return False
    is_settled = standing.call.is_answered and not standing.account.was_unfitted
    return last.at > standing.at + (0 if is_settled else _LONGEST_CALL_SECONDS)


async def seen(workspace: Workspace, params: SeenParams) -> Seen:
    def work() -> Seen:
        log = None if params.path is None else workspace.read_outside(params.path, None, params).conversation
        found = watched(workspace, params, log)
        if found is None or not found.is_active:
            raise NotFound(
                "This conversation is not known to be under ullage. Start the agent with `ullage run`, or name one of "
                "the sessions that start with auto- in `ullage sessions`."
            )
        standing, reading = found.standing, found.reading
        if (latest := latest_seen(workspace.windows, standing.session_id, standing.tip)) is None:
            raise NotFound(
                "This daemon has not seen the agent's latest call, and no text is stored. If it is running, try again."
            )
        sender = Sender(latest.history, Memo(), latest.frame, reading.model, reading.running_count.token_rules)
        sender.roles = workspace.preferences().tool_roles
        cut = workspace.windows.load(Cut, standing.session_id, standing.call.cut)
        ratio = standing.call.gauge.tokens / max(1, standing.call.gauge.estimate)
        return Seen(
            snapshot=found.shown_in(replace(reading, observed_reply=0).snapshot()),
            frame_tokens=standing.call.baseline.frame,
            added=fates.added_to(latest.entries),
            **fates.of_pieces(sender, cut, ratio)._asdict(),
        )

    return await workspace.run(work, params.session_id, path=params.path)
