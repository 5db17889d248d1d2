/** `/ullage`, for people. Its report is a custom entry, which pi stores and shows but never sends. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { Box } from "@earendil-works/pi-tui";
import type { Report } from "../../typescript/protocol.d.ts";
import type { Config } from "./config.ts";
import { reason } from "./errors.ts";
import type { Meter } from "./meter.ts";
import { editSettings } from "./settings.ts";
import type { View } from "./views.ts";

const ENTRY_TYPE = "ullage-report";
const ARGUMENTS = [
  { value: "full", label: "full", description: "List everything, not a preview" },
  { value: "settings", label: "settings", description: "Switch the agent tool and compaction" },
];

interface Stored {
  mode: "preview" | "full";
  report: Report;
}

export function registerCommand(pi: ExtensionAPI, meter: Meter, view: View, apply: (config: Config) => void): void {
  pi.registerCommand("ullage", {
    description: "Show what fills the context window",
    getArgumentCompletions: (prefix) => ARGUMENTS.filter(({ value }) => value.startsWith(prefix) && value !== prefix),
    async handler(args, ctx) {
      try {
        if (args.trim() === "settings") return await editSettings(ctx, apply);
        const mode = args.trim() === "full" ? "full" : "preview";
        pi.appendEntry<Stored>(ENTRY_TYPE, { mode, report: await meter.report(ctx) });
      } catch (error) {
        ctx.ui.notify(`ullage: ${reason(error)}`, "error");
      }
    },
  });

  pi.registerEntryRenderer<Stored>(ENTRY_TYPE, ({ data }, { expanded }) => {
    if (!data?.report) return undefined;
    const box = new Box(1, 0);
    box.addChild(view(data.report, expanded || data.mode === "full" ? "full" : "preview"));
    return box;
  });
}
