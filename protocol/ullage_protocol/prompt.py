"""What a client knows about how its system prompt was put together."""

from pydantic import ConfigDict, Field

from ullage_protocol.base import Input


class ContextFile(Input):
    path: str
    content: str


class Skill(Input):
    # Hosts pass their own skill records, which hold more than a report needs.
    model_config = ConfigDict(extra="ignore")

    name: str
    description: str = ""
    file_path: str = ""
    disable_model_invocation: bool = Field(default=False, description="The model is not told about this skill.")


class Guideline(Input):
    text: str
    source: str = Field(description="`default`, a tool's name, or `other`.")


class PromptOptions(Input):
    """Files, skills and snippets that are not given here are read from the prompt's text."""

    context_files: list[ContextFile] = Field(default_factory=list)
    skills: list[Skill] = Field(default_factory=list)
    prompt_guidelines: list[str | Guideline] = Field(
        default_factory=list, description="A plain string has the source `other`."
    )
    tool_guidelines: dict[str, list[str]] = Field(default_factory=dict, description="Guidelines by tool name.")
    tool_snippets: dict[str, str] = Field(default_factory=dict, description="Each tool's one-line description.")
    append_system_prompt: str | None = None
    custom_prompt: str | None = None
