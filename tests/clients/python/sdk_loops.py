"""Agent loops as each SDK's manual writes them. None knows about ullage, apart from the line that makes its client."""

import json
import random

import anthropic
import botocore.config
import botocore.session
import openai

from tests.stand_ins.agent import MODELS, start
from ullage_client.http import async_http_client, hook_botocore, http_client

KEY = "made-up-key-0123456789"
CLAUDE = "claude-sonnet-4-6"
TASK = "Find out why the parser drops the last line."
# Short words, so that where no usage is reported, ullage's count is above the stand-in's.
WORDS = "if the line has no end we keep it and go on to read the next one".split()


def read(path: str) -> str:
    """Read a file."""
    words = " ".join(random.Random(path).choices(WORDS, k=500))
    return f"Start of {path}\n{words}\nEnd of {path}"


def claude(provider, **options):
    return anthropic.Anthropic(base_url=provider.url, api_key=KEY, http_client=http_client(**options))


def async_claude(provider, **options):
    return anthropic.AsyncAnthropic(base_url=provider.url, api_key=KEY, http_client=async_http_client(**options))


def gpt(provider, **options):
    return openai.OpenAI(base_url=f"{provider.url}/v1", api_key=KEY, http_client=http_client(**options))


def async_gpt(provider, **options):
    return openai.AsyncOpenAI(base_url=f"{provider.url}/v1", api_key=KEY, http_client=async_http_client(**options))


def plain_bedrock(provider):
    return botocore.session.Session().create_client(
        "bedrock-runtime",
        region_name="us-east-1",
        endpoint_url=provider.url,
        aws_access_key_id="made-up",
        aws_secret_access_key=KEY,
        config=botocore.config.Config(retries={"total_max_attempts": 1}),
    )


def claude_request(task=TASK):
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 1024}, "max_tokens": 2000}
    return {**start("anthropic", model=CLAUDE), **thinking, "messages": [{"role": "user", "content": task}]}


def bedrock_request(task=TASK):
    return {
        **start("bedrock-converse"),
        "modelId": MODELS["bedrock-converse"],
        "additionalModelRequestFields": {"thinking": {"type": "enabled", "budget_tokens": 1024}},
        "messages": [{"role": "user", "content": [{"text": task}]}],
    }


def add_claude_step(request, reply):
    """Says whether the loop goes on."""
    calls = [block for block in reply.content if block.type == "tool_use"]
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": read(**call.input)} for call in calls]
    request["messages"] += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
    return bool(calls)


def anthropic_loop(provider, streams, **options):
    request = claude_request()
    with claude(provider, **options) as client:
        while True:
            if streams:
                with client.messages.stream(**request) as stream:
                    reply = stream.get_final_message()
            else:
                reply = client.messages.create(**request)
            if not add_claude_step(request, reply):
                return reply.content[-1].text


async def async_anthropic_loop(provider, streams, **options):
    request = claude_request()
    async with async_claude(provider, **options) as client:
        while True:
            if streams:
                async with client.messages.stream(**request) as stream:
                    reply = await stream.get_final_message()
            else:
                reply = await client.messages.create(**request)
            if not add_claude_step(request, reply):
                return reply.content[-1].text


def chat_loop(provider, streams, **options):
    request = start("openai-chat")
    request["messages"].append({"role": "user", "content": TASK})
    with gpt(provider, **options) as client:
        while True:
            if streams:
                # No usage is asked for, so none is reported.
                deltas = [chunk.choices[0].delta for chunk in client.chat.completions.create(**request, stream=True)]
                text = "".join(delta.content or "" for delta in deltas)
                calls = [call for delta in deltas for call in delta.tool_calls or []]
            else:
                message = client.chat.completions.create(**request).choices[0].message
                text, calls = message.content, message.tool_calls
            if not calls:
                return text
            made = [call.model_dump(exclude={"index"}) for call in calls]
            request["messages"].append({"role": "assistant", "content": text, "tool_calls": made})
            for call in calls:
                result = read(**json.loads(call.function.arguments))
                request["messages"].append({"role": "tool", "tool_call_id": call.id, "content": result})


def responses_request():
    return {**start("openai-responses"), "store": False, "input": [{"role": "user", "content": TASK}]}


def add_responses_step(request, reply):
    calls = [item for item in reply.output if item.type == "function_call"]
    request["input"] += reply.output
    for call in calls:
        result = read(**json.loads(call.arguments))
        request["input"].append({"type": "function_call_output", "call_id": call.call_id, "output": result})
    return bool(calls)


def responses_loop(provider, streams, **options):
    request = responses_request()
    with gpt(provider, **options) as client:
        while True:
            reply = client.responses.create(**request, stream=streams)
            reply = list(reply)[-1].response if streams else reply
            if not add_responses_step(request, reply):
                return reply.output_text


async def async_responses_loop(provider, streams, **options):
    request = responses_request()
    async with async_gpt(provider, **options) as client:
        while True:
            reply = await client.responses.create(**request, stream=streams)
            reply = [event async for event in reply][-1].response if streams else reply
            if not add_responses_step(request, reply):
                return reply.output_text


def gemini_loop(provider, streams, **options):
    # Imported here because it takes seconds.
    from google import genai

    client = genai.Client(api_key=KEY, http_options={"base_url": provider.url, "httpx_client": http_client(**options)})
    config = {"tools": [read], "automatic_function_calling": {"disable": True}}
    chat, message = client.chats.create(model=MODELS["gemini"], config=config), TASK
    while True:
        chunks = list(chat.send_message_stream(message)) if streams else [chat.send_message(message)]
        if not (calls := chunks[-1].function_calls):
            return chunks[-1].text
        answers = [{"id": call.id, "name": call.name, "response": {"output": read(**call.args)}} for call in calls]
        message = [genai.types.Part(function_response=answer) for answer in answers]


def assembled(events):
    """The content of a Converse stream that thinks, speaks and perhaps makes one call."""
    thought, text, call, arguments = {}, "", None, ""
    for event in events:
        delta = event.get("contentBlockDelta", {}).get("delta", {})
        thought |= delta.get("reasoningContent", {})
        text += delta.get("text", "")
        arguments += delta.get("toolUse", {}).get("input", "")
        call = event.get("contentBlockStart", {}).get("start", {}).get("toolUse", call)
    calls = [{"toolUse": {**call, "input": json.loads(arguments)}}] if call else []
    return [{"reasoningContent": {"reasoningText": thought}}, {"text": text}, *calls]


def bedrock_loop(provider, streams, **options):
    client, request = hook_botocore(plain_bedrock(provider), **options), bedrock_request()
    while True:
        if streams:
            content = assembled(client.converse_stream(**request)["stream"])
        else:
            content = client.converse(**request)["output"]["message"]["content"]
        if not (call := content[-1].get("toolUse")):
            return content[-1]["text"]
        result = {"toolResult": {"toolUseId": call["toolUseId"], "content": [{"text": read(**call["input"])}]}}
        request["messages"] += [{"role": "assistant", "content": content}, {"role": "user", "content": [result]}]
