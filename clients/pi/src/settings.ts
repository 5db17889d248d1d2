/** The menu behind `/ullage settings`. */

import type { ExtensionContext } from "@earendil-works/pi-coding-agent";
import { type Config, projectFile, readConfig, type Switch, saveSwitch } from "./config.ts";

const SWITCHES: { key: Switch; label: string }[] = [
  { key: "agentToolEnabled", label: "Agent tool" },
  { key: "digestCompaction", label: "Compaction by ullage" },
];

export async function editSettings(ctx: ExtensionContext, apply: (config: Config) => void): Promise<void> {
  for (;;) {
    const before = readConfig(ctx).config;
    const rows = SWITCHES.map(({ key, label }) => `${label}: ${before[key] ? "on" : "off"}`);
    const picked = await ctx.ui.select("ullage settings", rows);
    const key = SWITCHES.find((_, index) => rows[index] === picked)?.key;
    if (!key) return;

    saveSwitch(key, !before[key]);
    const after = readConfig(ctx).config;
    if (after[key] === before[key]) ctx.ui.notify(`Saved, but ${projectFile(ctx.cwd)} overrides it here.`, "warning");
    apply(after);
  }
}
