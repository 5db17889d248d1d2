/** Stored results on screen. `ullage render` draws them, in the background so that typing never waits. */

import type { ExtensionAPI, ExtensionUIContext } from "@earendil-works/pi-coding-agent";
import { type Component, truncateToWidth } from "@earendil-works/pi-tui";
import type { Snapshot } from "../../typescript/protocol.d.ts";
import { run } from "./cli.ts";
import { reason } from "./errors.ts";

const LAYOUTS = {
  line: ["snapshot"],
  rows: ["snapshot", "--full"],
  preview: ["report", "--hint=/ullage full"],
  full: ["report", "--full"],
};
type Layout = keyof typeof LAYOUTS;

export type View = (result: Snapshot, layout: Layout) => Component;

export function createViews(pi: ExtensionAPI): View {
  // pi asks for a new component whenever anything about a row changes.
  const views = new WeakMap<Snapshot, Partial<Record<Layout, Component>>>();
  // One at a time: resuming or resizing a long session asks for every drawing at once.
  let queue = Promise.resolve();
  let ui: ExtensionUIContext | undefined;
  const closed = new AbortController();

  pi.on("session_start", (_event, ctx) => {
    ui = ctx.ui;
  });
  pi.on("session_shutdown", () => closed.abort());

  function create(result: Snapshot, layout: Layout): Component {
    let lines = [plainLine(result)];
    let fitted = lines;
    let wanted = 0;
    let drawn = 0;

    async function draw() {
      if (drawn === wanted || closed.signal.aborted) return;
      drawn = wanted;
      lines = await drawLines(result, layout, drawn, closed.signal);
      fitted = fit(lines, wanted);
      // An entry is given no way to ask for a repaint, but any change of status causes one.
      if (!closed.signal.aborted) ui?.setStatus("ullage", undefined);
    }

    return {
      render(width) {
        if (width !== wanted) {
          wanted = width;
          fitted = fit(lines, width);
          queue = queue.then(draw);
        }
        return fitted;
      },
      invalidate() {},
    };
  }

  return (result, layout) => {
    const byLayout = views.get(result) ?? {};
    views.set(result, byLayout);
    return (byLayout[layout] ??= create(result, layout));
  };
}

async function drawLines(result: Snapshot, layout: Layout, width: number, signal: AbortSignal): Promise<string[]> {
  const colour = process.env.NO_COLOR ? [] : ["--colour"];
  try {
    const text = await run(["render", ...LAYOUTS[layout], "--width", `${width}`, ...colour], result, signal);
    return text.trimEnd().split(/\r?\n/);
  } catch (error) {
    return [plainLine(result), ...reason(error).split(/\r?\n/)];
  }
}

/** Shown until the drawing arrives, and if it never does. */
function plainLine({ usedTokens, contextWindow }: Snapshot): string {
  return `${Number(usedTokens)}${contextWindow ? ` of ${Number(contextWindow)}` : ""} tokens used`;
}

/** pi stops on a line that is wider than the terminal. */
function fit(lines: string[], width: number): string[] {
  return lines.map((line) => truncateToWidth(line, width));
}
