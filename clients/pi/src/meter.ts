/** Describes pi's live session to the server. */

import { existsSync } from "node:fs";
import { resolve } from "node:path";
import {
  type BuildSystemPromptOptions,
  type ExtensionAPI,
  type ExtensionCommandContext,
  type ExtensionContext,
  SettingsManager,
} from "@earendil-works/pi-coding-agent";
import type { Methods, PromptOptions, Report, Snapshot } from "../../typescript/protocol.d.ts";
import { call } from "./cli.ts";
import { collectSections } from "./sections.ts";

type Context = ExtensionContext | ExtensionCommandContext;
type Prompt = Partial<BuildSystemPromptOptions>;
type Params = Methods["context/snapshot"]["params"];

export interface Meter {
  snapshot(ctx: Context, signal?: AbortSignal): Promise<Snapshot>;
  report(ctx: Context, signal?: AbortSignal): Promise<Report>;
}

export function createMeter(pi: ExtensionAPI): Meter {
  // Only a run's own options hold what other extensions added to the prompt.
  let lastRun: Prompt | undefined;
  pi.on("before_agent_start", (event) => {
    lastRun = event.systemPromptOptions;
  });
  const promptOf = (ctx: Context) => lastRun ?? ("getSystemPromptOptions" in ctx ? ctx.getSystemPromptOptions() : {});
  const describe = (ctx: Context) => ({ ...source(pi, ctx, promptOf(ctx)), ...settings(pi, ctx) });

  return {
    snapshot: async (ctx, signal) => named(await call("context/snapshot", describe(ctx), signal), ctx),
    async report(ctx, signal) {
      const params = { ...describe(ctx), cwd: ctx.cwd, promptOptions: promptOptions(promptOf(ctx)) };
      const { sections, problems } = await collectSections(pi);
      const report = await call("context/report", { ...params, providerSections: sections }, signal);
      return { ...named(report, ctx), problems: [...report.problems, ...problems] };
    },
  };
}

/** The server knows a model only by its id. */
function named<T extends Snapshot>(result: T, ctx: Context): T {
  return { ...result, modelName: ctx.model?.name || result.modelName };
}

/** The session file also tells of past compactions and calls, so it is preferred whenever it shows what pi sends. */
function source(pi: ExtensionAPI, ctx: Context, prompt: Prompt): Params {
  const session = ctx.sessionManager;
  const { messages } = session.buildSessionProjection();
  const file = session.getSessionFile();
  const endsOnThisBranch = session.getLeafId() === session.getEntries().at(-1)?.id;
  const holdsThePrompt =
    messages.some(({ role }) => role === "system") && !prompt.forceSystemPrompt && !prompt.hiddenTools?.length;
  if (file && existsSync(file) && endsOnThisBranch && holdsThePrompt) return { path: resolve(file) };

  const active = pi.getActiveTools();
  const tools = pi.getAllTools().filter(({ name }) => active.includes(name) && !prompt.hiddenTools?.includes(name));
  return {
    format: "pi",
    request: {
      systemPrompt: prompt.forceSystemPrompt ?? ctx.getSystemPrompt(),
      tools: tools.map(({ name, description, parameters }) => ({ name, description, parameters })),
      messages: messages.filter(({ role }) => role !== "system"),
    },
  };
}

function settings(pi: ExtensionAPI, ctx: Context): Params {
  // pi's own reading of its settings, which knows the defaults and the overrides for each model.
  const { enabled, reserveTokens } = SettingsManager.inMemory(pi.getSettings()).getCompactionSettings(ctx.model);
  const contextWindow = ctx.getContextUsage()?.contextWindow ?? 0;
  return { model: ctx.model?.id, contextWindow, compactionEnabled: enabled, reserveTokens };
}

/** Only the options that pi puts into the prompt. */
function promptOptions(prompt: Prompt): PromptOptions {
  if (prompt.forceSystemPrompt) return {};
  const { customPrompt, appendSystemPrompt, selectedTools = [], hiddenTools = [] } = prompt;
  const ofListedTools = <T>(byTool: Record<string, T> = {}) =>
    Object.fromEntries(
      Object.entries(byTool).filter(([name]) => selectedTools.includes(name) && !hiddenTools.includes(name)),
    );
  // Skills are left for the server to read from the prompt, which lists them only if a tool can open them.
  return {
    customPrompt,
    appendSystemPrompt,
    contextFiles: prompt.contextFiles?.map(({ path, content }) => ({ path, content })),
    ...(!customPrompt && {
      promptGuidelines: prompt.promptGuidelines,
      toolGuidelines: ofListedTools(prompt.toolGuidelines),
      toolSnippets: ofListedTools(prompt.toolSnippets),
    }),
  };
}
