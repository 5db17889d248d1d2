"""Turns requests into events. Whatever can be refused is refused here, before anything is stored."""

import hashlib
import json
from collections.abc import Iterator, Sequence

from ullage_protocol.base import JsonObject
from ullage_protocol.errors import Conflict, InvalidParams, NotFound
from ullage_protocol.reminders import Rule
from ullage_protocol.sessions import AppendParams, SessionFields
from ullage_server.engine.formats import (
    DEFAULT_FORMAT,
    FORMATS,
    check_messages,
    evident_format,
    format_of,
    likely_format,
    read_usage,
)
from ullage_server.engine.formats.base import Format
from ullage_server.engine.messages.conversation import Answered, Conversation, Entry, Rewritten
from ullage_server.engine.messages.usage import Usage
from ullage_server.engine.session import events, rewrites
from ullage_server.engine.session.state import Session


def imported(source: Conversation, *, format_is_known: bool) -> Iterator[events.Event]:
    """The source's whole history, so that the session's running count reads as the source's did."""
    created: events.Created = {
        "type": "created",
        "format": source.format_name,
        "formatIsKnown": format_is_known,
        "hidesFrame": source.hides_frame,
        "startsMidway": source.starts_midway,
        "window": source.window,
        "hidden": source.hidden,
        "problems": [problem.to_wire() for problem in source.problems],
    }
    if state := source.imported:
        created |= {"createdAt": state.created_at, "updatedAt": state.updated_at, "eventCount": state.event_count}
        created |= {"custom": state.custom, "spend": state.spend.stored()}
    yield created
    serials: dict[Entry, int] = {}
    count = 0
    for change in source.history:
        if isinstance(change, Entry):
            others = [count] if change.view.role == "other" else []
            yield {"type": "appended", "first": count, "messages": [change.message], "others": others, "imported": True}
            serials[change], count = count, count + 1
        elif isinstance(change, Answered):
            yield {"type": "measured", "usage": change.usage.stored(), "model": change.model, "at": change.at}
        elif isinstance(change, Rewritten):
            made: list[events.MadeMessage] = []
            for entry in change.entries:
                if entry not in serials:
                    serials[entry], count = count, count + 1
                    is_other = entry.view.role == "other"
                    made.append({"serial": serials[entry], "message": entry.message, "isOther": is_other})
            kept = [serials[entry] for entry in change.entries]
            yield {"type": "rewritten", "made": made, "serials": kept, "compaction": change.compaction}
        else:
            yield {"type": "framed", "fields": change.frame.fields, "system": change.frame.system}
    if source.kind != "request" or source.model != format_of(source).model_in(source.frame.fields):
        fields = format_of(source).model_fields(source.model)
        as_setting: events.Updated = (
            {"type": "updated"} if fields else {"type": "updated", "settings": {"model": source.model}}
        )
        yield as_setting | {"cwd": source.cwd, "fields": fields}


def updated(session: Session, params: SessionFields) -> events.Updated:
    given, settings = params.model_fields_set, params.chosen()
    event: events.Updated = {"type": "updated", "settings": settings, "fields": {}}
    if "system" in given:
        event["system"] = params.system
    if "cwd" in given:
        event["cwd"] = params.cwd
    if params.custom:
        event["custom"] = params.custom
    if "prompt_options" in given:
        options = params.prompt_options
        event["promptOptions"] = options.model_dump(by_alias=True, exclude_unset=True) if options else {}
    if "provider_sections" in given:
        merged = {
            str(each.get("id")): each
            for each in [*session.options.provider_sections, *(params.provider_sections or [])]
        }
        filled = [each for each in merged.values() if each.get("data")]
        event["providerSections"] = [] if params.provider_sections is None else filled
    named = FORMATS.get(settings.pop("format", None) or "")
    _settle_format(event, session, [], named, params.model, params.tools)
    message_format = FORMATS[event.get("format", session.conversation.format_name)]
    event["fields"] |= message_format.model_fields(params.model) if params.model else {}
    event["fields"] |= (
        message_format.tool_fields(params.tools, session.conversation.frame.fields) if "tools" in given else {}
    )
    if guarding := {key: value for key, value in params.to_wire().items() if key in ("guardAppends", "guards")}:
        event["guarding"] = guarding
    if "policy" in given:
        event["policy"] = params.policy.model_dump(by_alias=True) if params.policy else None
    if (entries := _after_new_frame(session, params, message_format)) != session.conversation.entries:
        event["rewrite"] = rewrites.rewrite(session, entries)
    return event


def _after_new_frame(session: Session, params: SessionFields, message_format: Format) -> list[Entry]:
    """The messages, as a new system prompt or new tools leave them."""
    conversation, given = session.conversation, params.model_fields_set
    frame, entries = conversation.frame, conversation.entries
    has_new_system = "system" in given and params.system != frame.system
    # Chat keeps its prompt in the first message.
    is_in_first_message = message_format.system_key is None and frame.system is None
    if has_new_system and is_in_first_message and entries and entries[0].view.role == "system":
        entries = entries[1:]
    signed, old_tools = message_format.signed_tools, message_format.tools_in(frame.fields)
    if has_new_system or ("tools" in given and signed(params.tools or []) != signed(old_tools)):
        entries = rewrites.without_thinking(session, entries, 0)
    return entries


def _settle_format(
    event: events.FormatChange,
    session: Session,
    messages: Sequence[JsonObject],
    named: Format | None = None,
    model: str | None = None,
    tools: list[JsonObject] | None = None,
) -> None:
    """Refuses `messages` if they are in another format. While the format is a guess, `event` records a new one."""
    current = format_of(session.conversation)
    if named is None and session.format_is_known:
        check_messages(current, messages)
        return
    opening = [entry.message for entry in session.conversation.entries[:1]]
    evident = named or evident_format(DEFAULT_FORMAT.tool_fields(tools), messages)
    is_settled_enough = opening and not model and all(map(current.accepts, messages))
    guessed = current if is_settled_enough else likely_format(model or session.model, [*opening, *messages])
    chosen = evident or guessed
    check_messages(chosen, messages)
    if chosen is not current:
        held = [entry.message for entry in session.conversation.entries]
        if any(chosen.entry(message).view != current.entry(message).view for message in held):
            raise InvalidParams(
                f"The session already holds {current.name} messages, which {chosen.name} would misread."
            )
        check_messages(chosen, held)
    event["format"], event["formatIsKnown"] = chosen.name, evident is not None


def earlier_revision(session: Session, params: AppendParams, screened: list[JsonObject]) -> int | None:
    """The revision that this same append made, if it has been made before."""
    receipt = None if params.idempotency_key is None else session.receipts.find(params.idempotency_key)
    if receipt is None:
        return None
    revision, known_hash = receipt
    if known_hash != _hash_of(screened, params):
        raise Conflict("This idempotencyKey was already used for other messages. Use a new key.")
    return revision


def _hash_of(messages: list[JsonObject], params: AppendParams) -> str:
    return hashlib.sha256(json.dumps([messages, params.usage], sort_keys=True).encode()).hexdigest()[:32]


def appended(session: Session, params: AppendParams, screened: list[JsonObject]) -> events.Appended:
    """`screened` is the messages as the guards let them through."""
    if params.expected_revision not in (None, revision := session.version.revision):
        raise Conflict(
            f"The session is at revision {revision}, not {params.expected_revision}. Get it, then try again.",
            revision=revision,
        )
    event: events.Appended = {"type": "appended", "first": session.archive.next_serial, "messages": screened}
    if screened != params.messages:
        # Later replies were signed over the text as it was.
        first_changed = next(n for n, each in enumerate(screened) if each != params.messages[n])
        event["voidedAfter"] = event["first"] + first_changed
    if params.usage is not None:
        if read_usage(params.usage) is None:
            raise InvalidParams(
                "usage needs a prompt size: input_tokens, prompt_tokens, promptTokenCount, inputTokens or input."
            )
        event["usage"] = params.usage
    if params.idempotency_key is not None:
        event |= {"key": params.idempotency_key, "digest": _hash_of(screened, params)}
    _settle_format(event, session, params.messages)
    return event


def section_set(session: Session, label: str, content: str | None, priority: int | None = None) -> events.SectionSet:
    """No content removes the section."""
    present = session.sections.current.get(label)
    if content is None and present is None:
        raise NotFound("The session has no section with that label. section/render shows its sections.")
    if priority is None:
        priority = present.priority if present else 0
    return {"type": "sectionSet", "label": label, "content": content, "priority": priority}


def rule_added(session: Session, rule: Rule) -> events.RuleSet:
    return {"type": "ruleSet", "ruleId": f"rule-{session.reminders.ever_added + 1}", "rule": rule.to_wire()}


def rule_removed(session: Session, rule_id: str) -> events.RuleSet:
    if rule_id not in session.reminders.rules:
        raise NotFound(f"The session has no such rule. It has: {', '.join(session.reminders.rules) or 'none'}.")
    return {"type": "ruleSet", "ruleId": rule_id, "rule": None}


def charged(session: Session, key: str, calls: int, spent: Usage) -> events.Charged | None:
    """What a sub-agent has spent. None if the session has been charged for it."""
    if key in session.bill.charged_runs:
        return None
    return {"type": "charged", "key": key, "calls": calls, "input": spent.prompt, "output": spent.output}
