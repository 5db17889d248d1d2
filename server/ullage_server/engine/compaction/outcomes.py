"""How a call ended, as its result shows."""

import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from ullage_server.engine.compaction.clipping import ID_KEY, error_lines, is_an_id, parsed
from ullage_server.engine.messages import hosts
from ullage_server.engine.messages.calls import Activity, ToolRoles, activity
from ullage_server.engine.messages.loose_json import as_object
from ullage_server.engine.messages.view import Part

Outcome = Literal["ok", "failed", "refused", "ran"]

_FAILED = re.compile(
    r"exit(?:ed with)? code:? [1-9]|^Traceback \(most|\A(?:API )?Error\b|^<tool_use_error>|; the call failed[];]",
    re.IGNORECASE | re.MULTILINE,
)
# Most formats have no flag for an error, so a tool's own words have to show how its call ended.
_SAYS_IT_FAILED = re.compile(
    r"(?<!\b0 )(?<!\bno )\b(?:fail(?:ed|ure)|declined|denied|rejected|unable to|could ?n[o']t|can ?not|can't|invalid|"
    r"error(?::| occurred)|not (?:found|allowed|available|sent|authori[sz]ed)|timed out|unsuccessful|insufficient)",
    re.IGNORECASE,
)
_SAYS_IT_WORKED = re.compile(
    r"\b(?:ok|done|true|success|succeed|complete|creat|book|reserv|sent|saved|updated|deleted|removed|added|cancel|"
    r"recorded|confirmed|issued|scheduled|posted)",
    re.IGNORECASE,
)
_REFUSED = re.compile(
    r"(?:Error: )?The user (?:doesn't want to (?:proceed|take)|rejected|dismissed)|\[Operation Cancelled\]|"
    r"Plan rejected\.|\w+ failed: \w+ \{ message: \"Rejected"
)
_STARTS_A_JOB = re.compile(
    r"(?:running in (?:the )?background|running with session|agent launched|moved to (?:the )?background|backgrounded)"
    r"[^\0]{0,300}?(?:ID|Id|PID):? ?([\w-]{1,60})"
)
_TOKEN = re.compile(r"#?\w[\w./:@#-]{2,100}\w")
_HEAD, _MOST_IDS = 400, 4


class Ended(NamedTuple):
    activity: Activity
    outcome: Outcome
    job: str  # the id of what it left running


def ending_of(call: Part, result: Part, roles: ToolRoles) -> Ended:
    done, text = activity(call, roles), hosts.split_result(result.text)[0]
    head = text[:_HEAD]
    if _REFUSED.match(head) and "__" not in call.name:  # an MCP server writes its own errors
        return Ended(done, "refused", "")
    is_files_text = done.action == "read" and not done.command
    ends = f"{head}\n{text[-200:]}" if done.action == "run" else head
    has_failed = _FAILED.search(ends) or _reports_a_failure(head, text, acts=done.action == "other")
    if result.is_error or (has_failed and not is_files_text):
        return Ended(done, "failed", "")
    if done.action == "other" and 0 < len(text) < _HEAD and parsed(text) is None and not _STARTS_A_JOB.search(head):
        return Ended(
            done, "failed" if _SAYS_IT_FAILED.search(text) else "ok" if _SAYS_IT_WORKED.search(text) else "ran", ""
        )
    job = None if is_files_text else _STARTS_A_JOB.search(head)
    # A pipe's status is that of its last program, so it says nothing about the first.
    return Ended(done, "ran" if " | " in done.command else "ok", job[1] if job else "")


def looks_like_an_error(text: str) -> bool:
    return bool(_FAILED.search(text) or error_lines(text))


def _reports_a_failure(head: str, text: str, *, acts: bool) -> bool:
    """In a lookup, a status is that of the thing looked up."""
    if not head.startswith("{") or not re.search(r'"(error|errors|ok|success|isError|status)"', head):
        return False
    fields = as_object(parsed(text))
    says_no = any(fields.get(key) is False for key in ("ok", "success"))
    has_error = any(map(fields.get, ("error", "errors", "isError")))
    return says_no or has_error or (acts and str(fields.get("status")).lower() in ("failed", "error", "declined"))


def new_ids(call: Part, result: str) -> list[str]:
    """The ids that a result gave and its call did not have, with its status. No other word of it may leave a result."""
    value = parsed(result := hosts.split_result(result)[0])
    found = (each for each in _TOKEN.findall(result[:_HEAD]) if is_an_id(each)) if value is None else _ids_in(value)
    return [each for each in dict.fromkeys(found) if each.rpartition("=")[2] not in call.text][:_MOST_IDS]


def _ids_in(value: Any) -> Iterator[str]:
    """At the top, or else one level down."""
    fields = as_object(value[0] if isinstance(value, list) and value else value)
    own = [
        f"{key}={item}"
        for key, item in fields.items()
        if type(item) in (str, int) and re.fullmatch(r"\w{1,40}=[\w./:@#-]{1,100}", f"{key}={item}")
        if ID_KEY.search(key) or key in ("status", "state")
    ]
    yield from own or (each for item in fields.values() if isinstance(item, dict) for each in _ids_in(item))
