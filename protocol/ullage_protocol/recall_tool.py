"""The tool with which a model gets back what was removed."""

NAME = "ullage_recall"
# An agent that is given the tool by `ullage run` knows it by this name, often behind a prefix of its own.
# `context/prepare` answers it. It leaves a tool named NAME to the caller that declared it.
LENT_NAME = "ullage_recall_removed"
DESCRIPTION = (
    "Gives back earlier parts of this conversation that were cut to save room. Pass either the handle that a "
    "placeholder or the digest shows, or words to search for."
)
ARGUMENTS = {
    "handle": "Such as m17, m17.2 or m3-m9.",
    "query": "Words to search for.",
    "cursor": "For the next page of a long answer.",
}
SCHEMA = {
    "type": "object",
    "properties": {name: {"type": "string", "description": text} for name, text in ARGUMENTS.items()},
}
