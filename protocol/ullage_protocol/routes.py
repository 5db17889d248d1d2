"""All that the HTTP clients know about providers: their paths and their headers.

`describe` exports each public constant to protocol/routes.json, for clients in other languages. So a pattern must mean
the same in Python and in JavaScript. Names of headers are in lower case.
"""

# What a POST is, by the end of its percent-decoded path. The first match counts.
PATHS = {
    "model": r"(/(messages|chat/completions|responses|converse|converse-stream)|:(streamG|g)enerateContent)/?$",
    "count": r"(/(count[_-]tokens|responses/input_tokens|responses/compact)|:countTokens)/?$",
    # Calls of a model in an API that ullage does not read.
    "unread": r"(/invoke(-with-response-stream)?|:(streamR|r)awPredict)/?$",
}

# Claude Code's session and sub-agent, Codex's thread, and opencode's session.
CONVERSATION_HEADERS = ("x-claude-code-session-id", "x-claude-code-agent-id", "thread-id", "x-session-id")
# What the daemon adds to one of these joins the caller's items.
LIST_HEADERS = ("anthropic-beta",)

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
WARNING_CODES = ("noSummary", "requestClipped", "instructionsCut", "overBudget", "storeFailed", "configBroken")
