"""Finds what a provider would reject, and repairs it."""

from collections.abc import Callable
from functools import partial

from ullage_protocol.fitting import LintProblem
from ullage_server.engine.editing.draft import Draft
from ullage_server.engine.lint import anthropic, openai, pairing
from ullage_server.engine.lint.repairs import Repairs

_BY_FORMAT: dict[str, Callable[[Repairs], None]] = {
    "anthropic": anthropic.repair,
    "openai-chat": openai.repair_chat,
    "openai-responses": openai.repair_responses,
    "pi": partial(pairing.repair_result_messages, adjacent=True),
}


def repair(draft: Draft) -> list[LintProblem]:
    """The caller still has to deal with the thinking that the repairs have voided."""
    repairs = Repairs(draft)
    _BY_FORMAT[draft.format.name](repairs)
    return repairs.problems
