"""Named parts of a system prompt. They live outside the messages, and so survive compaction."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


class Section(NamedTuple):
    content: str
    priority: int


Sections = Mapping[str, Section]  # by label, in insertion order


@dataclass
class SectionState:
    """A session's sections, and what its model has been told of them."""

    current: dict[str, Section] = field(default_factory=dict)
    known: dict[str, Section] | None = None  # as the model last got them
    prompt_is_fixed: bool = False  # a request has been answered, so a change now goes into a note


def render(sections: Sections) -> str:
    ordered = sorted(sections.items(), key=lambda item: item[1].priority)
    return "\n\n".join(f"## {label}\n{section.content}" for label, section in ordered)


def describe_changes(known: Sections, current: Sections) -> list[str]:
    """What to tell a model that has seen `known`, in place of editing a prompt that is cached and signed."""
    changed = {
        label: now for label, now in current.items() if label not in known or known[label].content != now.content
    }
    notices = [f'The section "{label}" no longer applies.' for label in known if label not in current]
    if changed:
        notices.append(f"These sections are new, or replace the ones of the same name:\n\n{render(changed)}")
    return notices
