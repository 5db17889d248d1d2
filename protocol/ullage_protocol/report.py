"""Where the window went."""

from typing import Literal

from pydantic import Field

from ullage_protocol.base import JsonObject, Problem, Result
from ullage_protocol.bill import Advice, Cost
from ullage_protocol.context import Snapshot
from ullage_protocol.prompt import PromptOptions
from ullage_protocol.settings import FormatName, SourceParams


class ReportParams(SourceParams):
    """Exactly one of `sessionId`, `path` and `request`."""

    cwd: str | None = Field(default=None, description="The project folder. Default: the source's own.")
    prompt_options: PromptOptions | None = None
    provider_sections: list[JsonObject] | None = Field(
        default=None,
        description="Extra sections, each `{id, label, data}`. A malformed one is listed under `problems`.",
    )


class Categories(Result):
    """Sums exactly to `usedTokens`."""

    system_prompt: int
    user_messages: int
    assistant_messages: int = Field(description="Text and thinking.")
    tool_calls: int
    tool_results: int
    other: int = Field(description="Summaries, shell runs, reminders and custom messages.")
    tool_definitions: int
    unattributed: int = Field(description="Measured by the provider, but absent from the log.")


class PromptFile(Result):
    path: str
    tokens: int
    lines: int
    origin: Literal["project", "global"]


class NamedTokens(Result):
    name: str
    tokens: int


class GuidelineSource(Result):
    source: str
    tokens: int
    bullet_count: int


class SystemPromptBreakdown(Result):
    """All but `toolSnippetDetails` and `guidelineSources` sum to `categories.systemPrompt`."""

    base: int
    instruction_files: list[PromptFile]
    context_files: list[PromptFile]
    skills: list[NamedTokens]
    guidelines: int
    tool_snippets: int
    tool_snippet_details: list[NamedTokens]
    guideline_sources: list[GuidelineSource]
    append_text: int
    custom_prompt: int
    sections: int = Field(description="The session's `section/*` text.")


class InjectedFile(Result):
    file: str
    turn: int
    tokens: int
    lines: int


class ToolDefinition(Result):
    name: str
    description: str
    tokens: int


class ToolDefinitions(Result):
    count: int
    tokens: int
    tools: list[ToolDefinition]


class ProviderSection(Result):
    id: str
    label: str
    data: dict[str, str | int | float]


class LargeItem(Result):
    index: int = Field(description="Into the request's messages.")
    category: str = Field(description="A key of `categories`.")
    tool: str | None
    file: str | None
    label: str = Field(description="The file, the command or the first words.")
    tokens: int


class Consumer(Result):
    """A tool or a file, with what its calls and their results take."""

    name: str
    calls: int
    tokens: int


class RepeatedRead(Result):
    file: str
    reads: int = Field(description="Reads of a part of the file that was read more than once.")
    tokens: int = Field(description="What all but the newest read of each part take.")


class Call(Result):
    """One model call, as its provider measured it."""

    prompt_tokens: int
    growth: int | None = Field(description="Since the call before. Null for the first, and after an edit.")
    compacted: bool = Field(description="A compaction came just before this call.")


class Compaction(Result):
    tokens_before: int
    tokens_after: int
    removed: int = Field(description="Messages.")
    shortened: int = Field(description="Messages that stayed, with a part cut or cleared.")
    handles: str | None = Field(description="In a session, a range for `context/recall` that spans them.")
    by_ullage: bool = Field(default=False, description="Made by `context/prepare`, so the agent's log lacks it.")


class SubAgents(Result):
    """Spend in other contexts. It takes no room in this window."""

    count: int
    calls: int
    input_tokens: int
    output_tokens: int


# The registry of transcripts: the server loads the reader of each name, and tries them in this order.
TranscriptKind = Literal["neuron", "codex", "claude-code", "pi", "gemini-cli", "opencode"]
SourceKind = Literal["session", "request", TranscriptKind]


class Origin(Result):
    kind: SourceKind
    format: FormatName
    message_count: int
    cwd: str | None


class Report(Snapshot):
    """The snapshot, then its breakdown. What a source cannot fill is empty or zero."""

    scaled: bool = Field(description="The categories were scaled to a measured total.")
    categories: Categories
    system_prompt_breakdown: SystemPromptBreakdown
    injected_files: list[InjectedFile]
    skills: list[NamedTokens]
    guidelines: int
    guideline_bullets: list[str]
    guideline_sources: list[GuidelineSource]
    tool_snippet_details: list[NamedTokens]
    tool_definitions: ToolDefinitions
    provider_sections: list[ProviderSection]
    largest: list[LargeItem] = Field(description="The 20 largest single items.")
    by_tool: list[Consumer] = Field(description="The 20 tools that take the most.")
    by_file: list[Consumer] = Field(description="The 20 files that take the most.")
    repeated_reads: list[RepeatedRead]
    timeline: list[Call] = Field(description="Every measured call on the active branch, oldest first.")
    growth_per_call: int | None = Field(description="The mean over the last 20 calls.")
    calls_left: int | None = Field(description="Headroom divided by `growthPerCall`.")
    compactions: list[Compaction] = Field(description="Oldest first: the source's own, and then those by ullage.")
    sub_agents: SubAgents | None
    cost: Cost
    advice: list[Advice] = Field(description="At most five findings, the costliest first.")
    source: Origin
    problems: list[Problem]
