import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { registerCommand } from "./command.ts";
import { registerCompaction } from "./compaction.ts";
import { readConfig } from "./config.ts";
import { createMeter } from "./meter.ts";
import { registerTool } from "./tool.ts";
import { createViews } from "./views.ts";

export default function ullage(pi: ExtensionAPI): void {
  const meter = createMeter(pi);
  const view = createViews(pi);
  const offerTool = registerTool(pi, meter, view);
  registerCommand(pi, meter, view, (config) => offerTool(config.agentToolEnabled));
  registerCompaction(pi);

  pi.on("session_start", (_event, ctx) => {
    const { config, warnings } = readConfig(ctx);
    for (const warning of warnings) ctx.ui.notify(`ullage: ${warning}`, "warning");
    offerTool(config.agentToolEnabled);
  });
}
