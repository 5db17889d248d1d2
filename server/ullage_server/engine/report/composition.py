"""What the system prompt is made of."""

import posixpath
from collections.abc import Callable
from typing import Literal

from ullage_protocol.prompt import ContextFile, Guideline, PromptOptions
from ullage_protocol.report import GuidelineSource, NamedTokens, PromptFile, SystemPromptBreakdown
from ullage_server.engine.counting.shares import allocate
from ullage_server.engine.report import prompt_text

_INSTRUCTION_FILES = ("agents.md", "claude.md", ".claude.local.md")


class Composition:
    """The parts of `prompt`: those that the client names, else those that its text shows."""

    def __init__(self, prompt: str, sections: str, options: PromptOptions, count: Callable[[str], int]) -> None:
        self._count = count
        self._files = options.context_files or prompt_text.context_files(prompt)
        given_skills = {skill.name: prompt_text.skill_entry(skill) for skill in options.skills}
        self._skills = given_skills or prompt_text.skill_entries(prompt)
        self._snippets = options.tool_snippets or prompt_text.tool_snippets(prompt)
        self._sources = _guideline_sources(options)
        section = prompt_text.guidelines(prompt)
        self.bullets = prompt_text.bullets(section) if section else list(self._sources)
        texts = [
            section or "\n".join(self._sources),
            "\n".join(self._snippets.values()),
            options.append_system_prompt or prompt_text.appended(prompt),
            options.custom_prompt or "",
            sections,
            *(file.content for file in self._files),
            *self._skills.values(),
        ]
        self._weights = list(map(count, texts))
        self.known_weight = sum(self._weights)

    def breakdown(self, tokens: int, whole_weight: int, cwd: str | None) -> SystemPromptBreakdown:
        """Shares out `tokens`. `whole_weight` is the whole prompt on the scale of `count`."""
        weights = [max(0, whole_weight - self.known_weight), *self._weights]
        base, guidelines, snippets, appended, custom, sections, *rest = allocate(tokens, weights)
        files = [_prompt_file(file, share, cwd) for file, share in zip(self._files, rest, strict=False)]
        skills = zip(self._skills, rest[len(files) :], strict=True)
        snippet_shares = allocate(snippets, list(map(self._count, self._snippets.values())))
        details = [NamedTokens(name=name, tokens=n) for name, n in zip(self._snippets, snippet_shares, strict=True)]
        return SystemPromptBreakdown(
            base=base,
            instruction_files=[file for file in files if _is_instruction_file(file.path)],
            context_files=[file for file in files if not _is_instruction_file(file.path)],
            skills=[NamedTokens(name=name, tokens=share) for name, share in skills],
            guidelines=guidelines,
            tool_snippets=snippets,
            tool_snippet_details=sorted(details, key=lambda detail: -detail.tokens),
            guideline_sources=self._by_source(guidelines),
            append_text=appended,
            custom_prompt=custom,
            sections=sections,
        )

    def _by_source(self, tokens: int) -> list[GuidelineSource]:
        grouped: dict[str, list[str]] = {}
        for bullet in self.bullets:
            grouped.setdefault(self._sources.get(bullet, "default"), []).append(bullet)
        names = sorted(grouped, key=lambda name: (name != "default", name == "other", name))
        shares = allocate(tokens, [self._count("".join(grouped[name])) for name in names])
        return [
            GuidelineSource(source=name, tokens=share, bullet_count=len(grouped[name]))
            for name, share in zip(names, shares, strict=True)
        ]


def _guideline_sources(options: PromptOptions) -> dict[str, str]:
    named = [
        each if isinstance(each, Guideline) else Guideline(text=each, source="other")
        for each in options.prompt_guidelines
    ]
    by_tool = {text.strip(): tool for tool, texts in options.tool_guidelines.items() for text in texts}
    return {guideline.text.strip(): guideline.source for guideline in named} | by_tool


def _is_instruction_file(path: str) -> bool:
    return posixpath.basename(path.replace("\\", "/")).lower() in _INSTRUCTION_FILES


def _prompt_file(file: ContextFile, tokens: int, cwd: str | None) -> PromptFile:
    return PromptFile(path=file.path, tokens=tokens, lines=file.content.count("\n") + 1, origin=_origin(file.path, cwd))


def _origin(path: str, cwd: str | None) -> Literal["project", "global"]:
    """`project` if the file's folder is the cwd, above it or below it."""
    path, project = path.replace("\\", "/"), (cwd or "").replace("\\", "/").rstrip("/") + "/"
    if not path.startswith(("/", "~")) and path[1:2] != ":":
        return "project"
    folder = posixpath.dirname(posixpath.normpath(path)).rstrip("/") + "/"
    return "project" if cwd and (project.startswith(folder) or folder.startswith(project)) else "global"
