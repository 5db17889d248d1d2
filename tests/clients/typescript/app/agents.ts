// An ordinary tool loop in each SDK. None of them knows of ullage. Each returns the model's last text.
import { createAnthropic } from "@ai-sdk/anthropic";
import { createGoogleGenerativeAI } from "@ai-sdk/google";
import { createOpenAI } from "@ai-sdk/openai";
import Anthropic from "@anthropic-ai/sdk";
import { generateText, type LanguageModel, stepCountIs, streamText, tool } from "ai";
import OpenAI from "openai";
import { z } from "zod";

export interface Task {
  url: string;
  fetch: typeof fetch;
  stream: boolean;
  prompt: string;
  read(path: string): string;
  signal: AbortSignal;
  /** Runs when a streamed reply's text begins to arrive. */
  onText(): void;
}

const apiKey = "made-up-key";
const description = "Read a file.";
const schema = { type: "object" as const, properties: { path: { type: "string" } }, required: ["path"] };

function runTool(task: Task, name: string, input: unknown): string {
  return name === "read" ? task.read((input as { path: string }).path) : `Unknown tool: ${name}`;
}

async function anthropic(task: Task): Promise<string> {
  const { signal } = task;
  const model = new Anthropic({ apiKey, baseURL: task.url, fetch: task.fetch });
  const messages: Anthropic.MessageParam[] = [{ role: "user", content: task.prompt }];
  const request = {
    model: "claude-sonnet-4-6",
    max_tokens: 1500,
    thinking: { type: "enabled" as const, budget_tokens: 1024 },
    cache_control: { type: "ephemeral" as const },
    tools: [{ name: "read", description, input_schema: schema }],
    messages,
  };
  while (true) {
    const reply = task.stream
      ? await model.messages.stream(request, { signal }).on("text", task.onText).finalMessage()
      : await model.messages.create(request, { signal });
    const calls = reply.content.filter((block) => block.type === "tool_use");
    if (!calls.length) return reply.content.map((block) => (block.type === "text" ? block.text : "")).join("");
    const content = calls.map(({ id, name, input }) => ({
      type: "tool_result" as const,
      tool_use_id: id,
      content: runTool(task, name, input),
    }));
    messages.push({ role: "assistant", content: reply.content }, { role: "user", content });
  }
}

async function chat(task: Task): Promise<string> {
  const { signal } = task;
  const model = new OpenAI({ apiKey, baseURL: `${task.url}/v1`, fetch: task.fetch });
  const messages: OpenAI.ChatCompletionMessageParam[] = [{ role: "user", content: task.prompt }];
  const tools = [{ type: "function" as const, function: { name: "read", description, parameters: schema } }];
  const request = { model: "gpt-4o", tools, messages };
  while (true) {
    // The stream has no usage, because the request does not ask for it.
    const reply = task.stream
      ? await model.chat.completions.stream(request, { signal }).on("content", task.onText).finalChatCompletion()
      : await model.chat.completions.create(request, { signal });
    const { content, tool_calls }: OpenAI.ChatCompletionMessage = reply.choices[0].message;
    if (!tool_calls?.length) return content ?? "";
    messages.push({ role: "assistant", content, tool_calls });
    for (const call of tool_calls.filter((each) => each.type === "function")) {
      const result = runTool(task, call.function.name, JSON.parse(call.function.arguments));
      messages.push({ role: "tool", tool_call_id: call.id, content: result });
    }
  }
}

async function responses(task: Task): Promise<string> {
  const { signal } = task;
  const model = new OpenAI({ apiKey, baseURL: `${task.url}/v1`, fetch: task.fetch });
  const input: OpenAI.Responses.ResponseInput = [{ role: "user", content: task.prompt }];
  const tools = [{ type: "function" as const, name: "read", description, parameters: schema, strict: false }];
  const request = { model: "gpt-5", store: false, tools, input };

  async function streamed(): Promise<OpenAI.Responses.Response> {
    let reply: OpenAI.Responses.Response | undefined;
    for await (const event of await model.responses.create({ ...request, stream: true }, { signal })) {
      if (event.type === "response.output_text.delta") task.onText();
      if (event.type === "response.completed") reply = event.response;
    }
    signal.throwIfAborted();
    if (!reply) throw new Error("The stream did not complete.");
    return reply;
  }

  while (true) {
    const { output } = task.stream ? await streamed() : await model.responses.create(request, { signal });
    const calls = output.filter((item) => item.type === "function_call");
    const parts = output.flatMap((item) => (item.type === "message" ? item.content : []));
    if (!calls.length) return parts.map((part) => (part.type === "output_text" ? part.text : "")).join("");
    input.push(...(output as OpenAI.Responses.ResponseInput));
    for (const { call_id, name, arguments: text } of calls) {
      input.push({ type: "function_call_output", call_id, output: runTool(task, name, JSON.parse(text)) });
    }
  }
}

async function vercel(task: Task, model: LanguageModel): Promise<string> {
  const read = tool({
    description,
    inputSchema: z.object({ path: z.string() }),
    execute: ({ path }) => task.read(path),
  });
  const settings = {
    model,
    prompt: task.prompt,
    tools: { read },
    maxOutputTokens: 1500,
    stopWhen: stepCountIs(1000),
    abortSignal: task.signal,
  };
  if (!task.stream) return (await generateText(settings)).text;
  const result = streamText({ ...settings, onError() {} });
  for await (const part of result.fullStream) {
    if (part.type === "text-delta") task.onText();
    if (part.type === "error") throw part.error;
  }
  task.signal.throwIfAborted();
  return (await result.steps).at(-1)?.text ?? "";
}

const connect = ({ url, fetch }: Task) => ({ apiKey, baseURL: `${url}/v1`, fetch });

export const AGENTS: Record<string, (task: Task) => Promise<string>> = {
  anthropic,
  "openai-chat": chat,
  "openai-responses": responses,
  "ai-anthropic": (task) => vercel(task, createAnthropic(connect(task))("claude-sonnet-4-6")),
  "ai-openai": (task) => vercel(task, createOpenAI(connect(task))("gpt-5")),
  "ai-google": (task) => vercel(task, createGoogleGenerativeAI(connect(task))("gemini-2.5-pro")),
};
