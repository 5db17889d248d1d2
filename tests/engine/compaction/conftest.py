import pytest

from tests.engine.compaction.histories import TASK, filler


@pytest.fixture(params=["fitted again", "in a session", "prepared"])
def after(request, server):
    """The messages that are sent once many more steps, and several compactions, have followed `messages`."""

    def run(*messages, budget=8000, task=TASK):
        history, settings = [task, *messages], {"budget": budget, "format": "anthropic", "model": "claude-opus-4-5"}
        sent, session = history, server.call("session/create", request=history, format="anthropic")["sessionId"]
        for _ in range(3):
            history = [*history, *(more := filler())]
            if request.param == "in a session":
                server.call("session/append", sessionId=session, messages=more)
                sent = server.call("context/fit", sessionId=session, **settings)["request"]["messages"]
            elif request.param == "prepared":
                sent = server.call("context/prepare", request={"messages": history}, **settings)["request"]["messages"]
            else:
                sent = server.call("context/fit", request=[*sent, *more], **settings)["request"]
        return sent

    return run
