/** The agent's tool. The model reads JSON; people see a line that expands. */

import { StringEnum } from "@earendil-works/pi-ai";
import { defineTool, type ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { Text } from "@earendil-works/pi-tui";
import { Type } from "typebox";
import type { Snapshot } from "../../typescript/protocol.d.ts";
import type { Meter } from "./meter.ts";
import { inlineOrSpill } from "./spill.ts";
import type { View } from "./views.ts";

const NAME = "ullage_context";

/** Returns the switch that offers the tool to the model, or takes it away. */
export function registerTool(pi: ExtensionAPI, meter: Meter, view: View): (enabled: boolean) => void {
  const tool = defineTool({
    name: NAME,
    label: "Context",
    description:
      "How full your context window is: tokens used, headroom, and pressure toward compaction. " +
      'Mode "full" also lists what fills it, and costs many more tokens.',
    promptSnippet: "Check how much room is left in the context window",
    parameters: Type.Object({ mode: Type.Optional(StringEnum(["concise", "full"] as const)) }),
    annotations: { readOnlyHint: true, openWorldHint: false },

    async execute(_id, { mode }, signal, onUpdate, ctx) {
      onUpdate?.({ content: [], details: undefined });
      const details: Snapshot = await (mode === "full" ? meter.report(ctx, signal) : meter.snapshot(ctx, signal));
      return { content: [{ type: "text", text: await inlineOrSpill(details) }], details };
    },

    renderCall({ mode }, theme) {
      const title = theme.fg("toolTitle", theme.bold(NAME));
      return new Text(mode === "full" ? `${title} ${theme.fg("muted", mode)}` : title, 0, 0);
    },

    renderResult({ content, details }, { expanded, isPartial }, theme, { isError }) {
      if (isPartial) return new Text(theme.fg("muted", "Analyzing context…"), 0, 0);
      if (isError) {
        const why = content.map((part) => (part.type === "text" ? part.text : "")).join("");
        return new Text(theme.fg("error", `${NAME} failed: ${why}`), 0, 0);
      }
      if (!isSnapshot(details)) return new Text(theme.fg("muted", "No context analysis data"), 0, 0);
      return view(details, !expanded ? "line" : "categories" in details ? "full" : "rows");
    },
  });

  // A hidden tool cannot be activated or called, but its past results are still drawn.
  const offer = (enabled: boolean) => pi.registerTool({ ...tool, exposure: enabled ? "direct" : "hidden" });
  offer(false);
  return offer;
}

/** Another extension may have replaced the details. */
function isSnapshot(details: unknown): details is Snapshot {
  return typeof details === "object" && details !== null && "usedTokens" in details;
}
