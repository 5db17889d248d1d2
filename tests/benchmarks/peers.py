"""The same history in LangChain's own types. Converting it is not timed."""

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, trim_messages
from langchain_core.messages.utils import count_tokens_approximately


def calls(message):
    return [block for block in message["content"] if block["type"] == "toolCall"]


def text_of(message):
    return "".join(block.get("text", "") for block in message.get("content", ()))


def langchain_trim(messages):
    def converted(message):
        if message["role"] == "assistant":
            made = [{"id": call["id"], "name": call["name"], "args": call["arguments"]} for call in calls(message)]
            return AIMessage(text_of(message), tool_calls=made)
        if message["role"] == "toolResult":
            return ToolMessage(text_of(message), tool_call_id=message["toolCallId"])
        return HumanMessage(text_of(message))

    history = list(map(converted, messages))
    return lambda: trim_messages(history, max_tokens=60_000, token_counter=count_tokens_approximately, start_on="human")
