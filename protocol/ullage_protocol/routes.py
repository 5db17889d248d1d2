"""All that the HTTP clients know about providers: their paths, headers and streams, and where a window is found.

`describe` exports each public constant to protocol/routes.json, for clients in other languages. So a pattern must mean
the same in Python and in JavaScript. Names of headers are in lower case.
"""

from typing import Any

# What a POST is, by the end of its percent-decoded path. The first match counts, and its group 1 names the API.
PATHS = {
    "model": r"(/(messages|chat/completions|responses|converse(-stream)?|api/chat)|:(streamG|g)enerateContent)/?$",
    "count": r"(/(count[_-]tokens|responses/input_tokens)|:countTokens)/?$",
    # Calls of a model in an API that ullage does not read.
    "unread": r"(/(invoke(-with-response-stream)?|completions?|infill|api/generate|api/v1/chat|interactions|batches"
    r"|responses/compact)|:((streamR|r)awPredict|batchGenerateContent))/?$",
}
# With a guard set, the body of any such request is checked, whatever its path.
CHECKED_METHODS = ("POST", "PUT", "PATCH")

# Claude Code's session and sub-agent, Codex's thread, and opencode's session.
CONVERSATION_HEADERS = ("x-claude-code-session-id", "x-claude-code-agent-id", "thread-id", "x-session-id")
# What the daemon adds to one of these joins the caller's items.
LIST_HEADERS = ("anthropic-beta",)
# These can change the window, so the daemon gets them.
WINDOW_HEADERS = ("anthropic-beta",)

# The headers and query parameters whose values must not reach the daemon, by their names in lower case.
KEY_NAME = r"(authorization|key|token|secret|signature|credential|password|cookie)$"
SHORTEST_KEY = 8
# These errors are never overflows, and may quote a part of the key.
ABOUT_THE_KEY = (401, 403)

# A signature covers the body, which then cannot be edited.
SIGNED_AUTHORIZATION = "AWS4-"
SIGNED_QUERY = "x-amz-signature"

MAX_RETRIES = 2
# The notes of `context/prepare` that the user must hear of.
WARNING_CODES = (
    "noSummary",
    "requestClipped",
    "instructionsCut",
    "overBudget",
    "storeFailed",
    "configBroken",
    "serverCut",
)

# A response is held back for as long as its lines are quiet, because an overflow may follow them. One of AWS's binary
# frames counts as a line. Whatever is not known to be quiet counts as content, so an unknown stream is never delayed.
QUIET_LINES = (
    r"^[\s\[{]*$|^:|^(id|retry):|^event:(?! ?error)",
    r'"type": ?"(message_start|ping|keepalive|response\.(created|queued|in_progress|content_part\.added))"',
    # An empty text has opened. The start of reasoning is content, because minutes of silence may follow it.
    r'"content_block": ?\{ ?("type": ?"text", ?"text": ?""|"text": ?"", ?"type": ?"text")',
    r'^(?=.*"response\.output_item\.added").*"type": ?"message"',
    # A chunk of Chat Completions that has only a role.
    r'^(?!.*"error": ?\{).*("choices": ?\[\]|"delta": ?\{( ?"\w+": ?("assistant"|""|null|\[\]),?)*\})',
    r":event-type.{3}messageStart",
)
# Only a hint that the daemon should be asked before the caller sees anything.
ERROR_LINE = r'^(event: ?error|error:|\{ ?"error")|"error": ?\{|"type": ?"error"|:exception-type'

# These are never asked for a window, and nor are their subdomains.
HOSTED_DOMAINS = (
    *("anthropic.com", "claude.ai", "claude.com", "openai.com", "chatgpt.com", "googleapis.com", "amazonaws.com"),
    *("api.aws", "azure.com", "azure.us", "azure-api.net", "microsoft.com", "githubcopilot.com", "github.ai"),
    *("openrouter.ai", "vercel.sh", "cloudflare.com", "helicone.ai", "portkey.ai", "opencode.ai", "huggingface.co"),
    *("deepseek.com", "mistral.ai", "x.ai", "groq.com", "together.xyz", "together.ai", "fireworks.ai", "cerebras.ai"),
    *("cohere.com", "cohere.ai", "perplexity.ai", "deepinfra.com", "sambanova.ai", "nvidia.com", "ollama.com"),
    *("moonshot.ai", "moonshot.cn", "kimi.com", "z.ai", "bigmodel.cn", "minimax.io", "minimaxi.com", "aliyuncs.com"),
    *("databricks.com", "azuredatabricks.net", "snowflakecomputing.com"),
)
# The calls that a local server takes. What precedes the match is the server's root.
LOCAL_PATH = r"((/v1|/api/v0)?/(messages|chat/completions|responses)(/count_tokens|/input_tokens)?|/api/chat)/?$"


def _source(
    path: str, entries: str, name: str, figure: str, *, on_demand: bool = False, load: str = ""
) -> dict[str, Any]:
    """A GET of `path` has `entries`. In the one whose `name` is the model's, `figure` is the window.

    Those three are keys joined by dots, which pass through lists. With no `name`, the answer is about the model.
    A server that loads `on_demand` has no entry until then. A POST of the model's name to `load` loads it.
    """
    return {"path": path, "entries": entries, "name": name, "figure": figure, "onDemand": on_demand, "load": load}


# Tried in this order. Each gives the window that the model runs with, and not the largest that it was trained for.
WINDOW_SOURCES = (
    # vLLM
    _source("/v1/models", "data", "id", "max_model_len"),
    # llama.cpp, which answers to any name unless it serves several models
    _source("/v1/models", "data", "id", "meta.n_ctx"),
    _source("/props?model={model}", "", "", "default_generation_settings.n_ctx"),
    # Ollama
    _source("/api/ps", "models", "name", "context_length", on_demand=True, load="/api/generate"),
    # LM Studio, from 0.4 and before it
    _source("/api/v1/models", "models.loaded_instances", "id", "config.context_length", on_demand=True),
    _source("/api/v0/models", "data", "id", "loaded_context_length", on_demand=True),
)
# Ollama adds this to a name that has no tag.
DEFAULT_TAG = ":latest"
# The field of a request whose figures and switches say how to load the model.
LOAD_OPTIONS = "options"
# The one of those that chooses the window. What a server said under another value no longer holds.
WINDOW_OPTION = "num_ctx"
# A question about the window has the call's headers, apart from these.
BODY_HEADER = r"^(content-|accept|transfer-encoding$|expect$|idempotency-key$)"
# How long to wait for an answer, and for a model to load.
PROBE_SECONDS = {"ask": 2, "load": 300}
# How long to remember a server's answer, that it has none, and that it was down or starting.
MEMORY_SECONDS = {"answered": 30, "none": 3600, "down": 2}
