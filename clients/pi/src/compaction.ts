/** pi picks when and where to cut, and ullage writes what stands in for the part that goes. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { call } from "./cli.ts";
import { readConfig } from "./config.ts";
import { reason } from "./errors.ts";

// About 4,000 tokens by default. It follows the reserve, which people lower for a small window.
const SHARE_OF_RESERVE = 0.25;
const SMALLEST_BUDGET = 200;

export function registerCompaction(pi: ExtensionAPI): void {
  pi.on("session_before_compact", async ({ preparation, customInstructions, signal }, ctx) => {
    // Only a model can follow the instructions in `/compact <instructions>`.
    if (!readConfig(ctx).config.digestCompaction || customInstructions) return;

    const { previousSummary, firstKeptEntryId, tokensBefore, settings } = preparation;
    const earlier = previousSummary ? [{ role: "compactionSummary", summary: previousSummary }] : [];
    const request = { messages: [...earlier, ...preparation.messagesToSummarize, ...preparation.turnPrefixMessages] };
    const budget = Math.max(SMALLEST_BUDGET, Math.floor(settings.reserveTokens * SHARE_OF_RESERVE));
    try {
      const { text } = await call("context/digest", { request, budget, format: "pi", model: ctx.model?.id }, signal);
      if (!text.trim()) throw new Error("The digest is empty.");
      return { compaction: { summary: text, firstKeptEntryId, tokensBefore } };
    } catch (error) {
      if (!signal.aborted) ctx.ui.notify(`ullage left this compaction to pi: ${reason(error)}`, "warning");
    }
  });
}
