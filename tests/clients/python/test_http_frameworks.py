"""Agent frameworks, each given a client by its own documented option. They are imported late, because that is slow."""

import pytest

from tests.clients.python.http_support import assert_fitted, run
from tests.clients.python.sdk_loops import CLAUDE, KEY, TASK, async_claude, async_gpt, read
from tests.stand_ins.bodies import compact, objects
from tests.stand_ins.streaming_provider import DONE, Say
from ullage_client.http import http_client

pytestmark = pytest.mark.usefixtures("loopback_only", "daemon")


def langchain(chat_model, streams):
    from langchain.agents import create_agent

    agent = create_agent(chat_model, [read], system_prompt="You are careful.")
    task = {"messages": [{"role": "user", "content": TASK}]}
    if not streams:
        return agent.invoke(task)["messages"][-1].text
    states = [state for mode, state in agent.stream(task, stream_mode=["messages", "values"]) if mode == "values"]
    return states[-1]["messages"][-1].text


def langchain_anthropic(provider, streams, **options):
    from langchain_anthropic import ChatAnthropic

    thinking = {"thinking": {"type": "enabled", "budget_tokens": 1024}, "max_tokens": 2000}
    client = http_client(**options)
    return langchain(
        ChatAnthropic(model=CLAUDE, base_url=provider.url, api_key=KEY, http_client=client, **thinking), streams
    )


def langchain_openai(provider, streams, **options):
    from langchain_openai import ChatOpenAI

    client = http_client(**options)
    return langchain(
        ChatOpenAI(model="gpt-4o", base_url=f"{provider.url}/v1", api_key=KEY, http_client=client), streams
    )


async def openai_agents(provider, streams, **options):
    import agents

    agents.set_tracing_disabled(True)
    config = agents.RunConfig(tool_not_found_behavior="return_error_to_model")
    async with async_gpt(provider, **options) as client:
        model = agents.OpenAIResponsesModel("gpt-5", client)
        agent = agents.Agent("reader", instructions="You are careful.", model=model, tools=[agents.function_tool(read)])
        if not streams:
            return (await agents.Runner.run(agent, TASK, max_turns=100, run_config=config)).final_output
        result = agents.Runner.run_streamed(agent, TASK, max_turns=100, run_config=config)
        async for _ in result.stream_events():
            pass
        return result.final_output


async def pydantic_ai(provider, streams, **options):
    from pydantic_ai import Agent
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    async def drain(context, events):
        async for _ in events:
            pass

    settings = {"anthropic_thinking": {"type": "enabled", "budget_tokens": 1024}, "max_tokens": 2000}
    async with async_claude(provider, **options) as client:
        model = AnthropicModel(CLAUDE, provider=AnthropicProvider(anthropic_client=client))
        agent = Agent(model, instructions="You are careful.", tools=[read], model_settings=settings)
        return (await agent.run(TASK, event_stream_handler=drain if streams else None)).output


each_framework = pytest.mark.parametrize(
    "framework", [langchain_anthropic, langchain_openai, openai_agents, pydantic_ai]
)


@pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])
@each_framework
def test_an_agent_stays_within_its_budget(model, framework, streams):
    model.steps, model.window, calls = 40, 8000, []
    assert run(framework, model, streams, budget=8000, on_call=calls.append) == DONE
    assert {call.streams for call in model.calls} == {streams}
    assert_fitted(model, calls, 8000)


@each_framework
def test_the_model_recalls_what_was_removed_though_the_agent_has_no_such_tool(model, framework):
    def recall(call):
        assert "End of src/file_1.py" not in compact(call.request)
        (name,) = {each["name"] for each in objects(call.request["tools"]) if "recall" in str(each.get("name"))}
        return Say("[step 20] I need that file again.", name, {"handle": "m1-m4"})

    model.steps, model.window, model.script = 22, 8000, {20: recall}
    assert run(framework, model, True, budget=8000, recall=True) == DONE
    assert (len(model.answered), model.rejected, model.overflows) == (23, [], [])
    assert "End of src/file_1.py" in compact(model.calls[20].request)
