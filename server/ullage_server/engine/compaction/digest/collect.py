"""Adds a conversation's messages to its memory, one at a time and in order."""

import posixpath
import re
from typing import TypeVar

from ullage_server.engine.compaction.clipping import Clipper, error_lines, head_and_tail, without_decoration
from ullage_server.engine.compaction.digest import files, plans
from ullage_server.engine.compaction.digest.dialogue import add_to_dialogue
from ullage_server.engine.compaction.digest.gist import shortened
from ullage_server.engine.compaction.digest.model import (
    Call,
    Command,
    Failure,
    Instructions,
    Memory,
    Passage,
    Said,
    Source,
)
from ullage_server.engine.compaction.digest.parse import read_digest
from ullage_server.engine.messages import hosts, marks
from ullage_server.engine.messages.calls import Activity, ToolRoles, activity, patch_in
from ullage_server.engine.messages.loose_json import as_text
from ullage_server.engine.messages.view import Part, View

T = TypeVar("T")

_FAILED = re.compile(
    r"exit(?:ed with)? code:? [1-9]|^Traceback \(most|^(?:API )?Error\b|^<tool_use_error>", re.I | re.MULTILINE
)
# How Claude Code passes on what the user typed when they refused a call.
_REFUSAL, _REFUSAL_WORDS = "The user doesn't want to proceed with this tool use", "the user said:\n"
# A command that the user ran, a background task's report, and a step that an earlier fit carried as text.
_NOTES_WITH_OUTPUT = ("$ ", "<bash-", "<user_shell_command>", "<task-notification>", f"<{marks.STEP}>")
_INSTRUCTION_FILES = ("skill.md", "agents.md", "claude.md", "gemini.md")
_BEFORE_A_PROGRAM = re.compile(r"\A(?:cd \S+ *(?:&&|;) *|\w+=\S* +|(?:ba|z)?sh -l?c )*")
_MOST = {"files": 40, "results": 60, "paths": 2000, "commands": 150, "failures": 12, "loaded": 8, "remarks": 12}
_CHARACTERS_OF_ALL_SOURCES = 400_000
_GIST, _LONGEST_JSON = 300, 1200
_LONGEST_RESULT, _LONGEST_COMMAND, _LONGEST_INSTRUCTIONS = 8000, 600, 24_000


def remember(memory: Memory, at: int, view: View, roles: ToolRoles) -> None:
    if not view.sent:
        return
    is_reply = view.role == "assistant"
    if is_reply and not memory.is_in_reply:
        memory.steps, memory.waiting = memory.steps + 1, [each for each in memory.waiting if each[1].at > at - 50]
    memory.is_in_reply = is_reply
    for part in view.parts:
        if part.kind == "call":
            memory.waiting.append((part.call_id, Call(at, part.name, part.text, part.arguments)))
        elif part.kind == "result":
            own = (each for each in reversed(memory.waiting) if part.call_id in (each[0], each[1].name))
            if same := list(own):
                latest = [each for each in same if each[1].at == same[0][1].at][-1]
                if not part.is_open:
                    memory.waiting.remove(latest)
                    _note_result(memory, at, latest[1], part, roles)
    if text := view.text:
        _note_text(memory, at, view, text)


def _note_text(memory: Memory, at: int, view: View, text: str) -> None:
    if view.role == "assistant":
        if text not in marks.OWN_REPLIES:
            memory.remarks = [*memory.remarks[1 - _MOST["remarks"] :], Said(at, "remark", text)]
    elif view.role == "system":
        if memory.steps:  # one that opens the conversation always stays
            _put(memory.instructions, "A note from the system", Instructions(at, text[:4000]), "loaded")
    elif marks.is_enclosed(marks.DIGEST, text):
        read_digest(memory, at, text)
    elif view.is_summary or text.startswith((marks.SUMMARY_OPENING, *hosts.SUMMARY_OPENINGS)):
        add_to_dialogue(memory, Said(at, "summary", text.removeprefix(marks.SUMMARY_OPENING)))
    else:
        for skill in (part.text for part in view.of_kind("text") if part.text.startswith(hosts.SKILL_OPENING)):
            folder, _, body = skill.removeprefix(hosts.SKILL_OPENING).partition("\n")
            _note_instructions(memory, at, f"The skill {posixpath.basename(folder.strip())}", body)
        if words := hosts.typed_words(view):
            add_to_dialogue(memory, Said(at, "user", words))
        elif text.startswith(_NOTES_WITH_OUTPUT):
            source = _source(memory, at, f"a note in message {at}", is_file=False)
            source.passages = [Passage(without_decoration(head_and_tail(text, _LONGEST_RESULT, None)))]


def _note_instructions(memory: Memory, at: int, name: str, text: str) -> None:
    _put(memory.instructions, name, Instructions(at, text.strip()[:_LONGEST_INSTRUCTIONS]), "loaded")


def _note_result(memory: Memory, at: int, call: Call, result: Part, roles: ToolRoles) -> None:
    part = Part("call", call.text, name=call.name, arguments=call.arguments)
    done, text, arguments = activity(part, roles), result.text, call.arguments or {}
    is_lost = text.startswith((f"{marks.CUT_OPENING}this result", marks.CLEARED))
    ends = text[:300] if done.action != "run" else f"{text[:300]}\n{text[-200:]}"
    has_failed = result.is_error or ((done.action != "read" or bool(done.command)) and bool(_FAILED.search(ends)))
    if result.is_error and text.startswith(_REFUSAL) and "__" not in call.name:  # an MCP server writes its own errors
        if words := text.partition(_REFUSAL_WORDS)[2].strip():
            add_to_dialogue(memory, Said(at, "answer", f"(Refusing {call.name}.) {words}"))
        return
    subject = _subject(call, done)
    if has_failed:
        lines = error_lines(shown := without_decoration(text[-20_000:]))
        lines = list(dict.fromkeys([*lines[:3], *lines[-1:]])) or shown.strip().split("\n")[-3:]
        _put(memory.failures, subject, Failure(at, memory.steps, "\n".join(line[:200] for line in lines)), "failures")
    elif not is_lost:
        for solved in [each for each in memory.failures if each == subject or each in done.command]:
            del memory.failures[solved]
            memory.sources.pop(f"{solved}, which failed", None)
    if done.action in ("run", "other"):
        _note_command(memory, at, call, done, "" if is_lost else text, has_failed)
    elif has_failed:
        return
    elif done.action == "plan":
        plans.note_plan(memory, call, text)
    elif done.action == "ask" and not is_lost:
        question = next(filter(None, map(as_text, arguments.values())), "" if '"="' in text else call.text)
        memory.remarks += [Said(call.at, "remark", question)] if question else []
        add_to_dialogue(memory, Said(at, "answer", text))
    elif done.action == "instruct" and not is_lost and not text.startswith("Launching skill"):
        _note_instructions(memory, at, f"The skill {next(filter(None, map(as_text, arguments.values())), '')}", text)
    for path in done.files:
        source = _source(memory, at, path, is_file=True)
        _put(memory.changed if done.action == "change" else memory.read, path, call.at, "paths")
        if done.action == "change":
            files.note_change(source, arguments, files.hunks_of(patch_in(part), path), memory.steps)
            files.note_snippet(source, text, memory.steps)
        elif not is_lost and not result.media:
            files.note_read(source, text, arguments, done.command, memory.steps)
            if posixpath.basename(path).lower() in _INSTRUCTION_FILES and path not in memory.changed:
                _note_instructions(memory, at, path, "\n".join(passage.text for passage in source.passages))
                source.passages = []


def _subject(call: Call, done: Activity) -> str:
    """What must succeed for a failure to count as solved: the same file, program or tool."""
    if done.files:
        return f"{'Changing' if done.action == 'change' else 'Reading'} {done.files[0]}"
    return (
        " ".join(re.split(r"\s+", _BEFORE_A_PROGRAM.sub("", done.command[:300]))[:3]).partition("|")[0].strip()
        or call.name
    )


def _note_command(memory: Memory, at: int, call: Call, done: Activity, output: str, has_failed: bool) -> None:
    name = (done.command or f"{call.name} {call.text}")[:_LONGEST_COMMAND]
    command = memory.commands.get(name) or Command()
    command.at, command.runs = call.at, command.runs + 1
    # A pipe's status is that of its last program, so it says nothing about the first.
    command.outcome = "failed" if has_failed else command.outcome if not output else "ran" if " | " in name else "ok"
    if output and not done.command:
        command.at, command.gist = at, _gist(output)
    if name not in memory.commands and len(memory.commands) >= _MOST["commands"]:
        older = list(memory.commands)[: _MOST["commands"] // 2]
        del memory.commands[min(older, key=lambda each: memory.commands[each].runs > 1)]  # a one-off if there is one
    _put(memory.commands, name, command, "commands")
    if done.command:
        files.forget_what_it_may_have_written(memory, done.command)
    # A failure's output often quotes the code at fault. It is kept only until the failure is solved.
    failed = f"{_subject(call, done)}, which failed"
    if output:
        memory.sources.pop(failed, None)
        memory.sources.pop(name, None)
        source = _source(memory, at, failed if has_failed else name, is_file=False)
        source.passages = [Passage(Clipper(output, None).to(_LONGEST_JSON if output[0] in "{[" else _LONGEST_RESULT))]


def _gist(result: str) -> str:
    is_json = result.lstrip().startswith(("{", "["))
    return Clipper(result, None).to(_GIST) if is_json else shortened(result[: 3 * _LONGEST_RESULT], _GIST, "result")


def _source(memory: Memory, at: int, name: str, *, is_file: bool) -> Source:
    # One file may be named both from the project's folder and in full.
    same = (known for known in memory.sources if is_file and (known.endswith(f"/{name}") or name.endswith(f"/{known}")))
    name = name if name in memory.sources else next(same, name)
    source = memory.sources[name] = memory.sources.pop(name, Source(is_file))
    source.at, source.step = at, memory.steps
    alike = [known for known, each in memory.sources.items() if each.is_file == is_file]
    if len(alike) > _MOST["files" if is_file else "results"]:
        del memory.sources[alike[0]]
    # A checkpoint holds all of this, so its total is bounded too.
    left = _CHARACTERS_OF_ALL_SOURCES
    for each in reversed(memory.sources.values()) if memory.steps % 10 == 0 else ():
        each.passages, each.touched = (each.passages, each.touched) if left > 0 else ([], {})
        left -= sum(len(passage.text) for passage in each.passages)
    return source


def _put(table: dict[str, T], key: str, value: T, limit: str) -> None:
    table.pop(key, None)
    table[key] = value
    if len(table) > _MOST[limit]:
        del table[next(iter(table))]
