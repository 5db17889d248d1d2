"""What a fit must keep, and what it gives up only when nothing else is left."""

from itertools import takewhile

from ullage_server.engine.compaction.unseen_results import UnseenResults
from ullage_server.engine.editing.draft import Draft
from ullage_server.engine.editing.groups import MessageGroup, groups_of, sent_together, user_requests
from ullage_server.engine.messages import hosts
from ullage_server.engine.messages.drafted import DraftMessage


class Protection:
    """The task, the latest request and the unseen results stay. So does any group that is held."""

    def __init__(self, draft: Draft, large_step: float) -> None:
        self.unseen = UnseenResults(draft)
        groups, requests, unseen = groups_of(draft), user_requests(draft), set(self.unseen.messages)
        self.requests = {*requests[:1], *requests[-1:]}
        self.protected = self.requests | unseen
        # A request may share a message with results. Their step stays whole for its sake, unless it is large.
        self.sharing_a_request = [
            group for group in groups if group.kind == "step" and (self.requests - unseen).intersection(group.messages)
        ]
        for group in self.sharing_a_request:
            if group.padded_tokens > large_step and group.messages[-1] not in unseen:
                self.protected -= set(group.messages)
        opening = takewhile(lambda group: group.kind != "step", groups)
        instructions = [group for group in opening if hosts.gives_instructions(group.messages[0].entry.view)]
        last = [*sent_together(groups, requests), *instructions, *_reply_before(groups, requests[-1:])]
        self.drop_last = {drafted for group in last if not self.stays(group) for drafted in group.messages}

    def stays(self, group: MessageGroup) -> bool:
        is_request = group.kind == "user" and group.messages[0] in self.requests
        return group.is_held or is_request or not self.protected.isdisjoint(group.messages)


def _reply_before(groups: list[MessageGroup], request: list[DraftMessage]) -> list[MessageGroup]:
    """The one that the latest request answers, unless the user broke into a round of calls."""
    earlier = takewhile(lambda group: not any(drafted in group.messages for drafted in request), groups)
    steps = [group for group in earlier if group.kind == "step"] if request else []
    return [step for step in steps[-1:] if not step.has_results]
