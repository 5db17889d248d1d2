// The status bar item. Its label holds only figures; names go in the tooltip, which is plain text.
import { type Disposable, StatusBarAlignment, ThemeColor, window } from "vscode";
import type { Follower, Reading } from "./follower";
import type { Snapshot } from "./protocol";

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const tokens = (count: number) => compact.format(count).replace("K", "k");

export function createGauge(follower: Follower): Disposable {
  const item = window.createStatusBarItem("gauge", StatusBarAlignment.Right);
  item.name = "Ullage";

  const draw = ({ source, snapshot, error }: Reading) => {
    const name = source && ("path" in source ? source.path : `Session ${source.sessionId}`);
    const details = snapshot ? describe(snapshot) : [error];
    item.text = snapshot ? `$(dashboard) ${label(snapshot)}` : error ? "$(warning) ctx ?" : "$(dashboard) ctx";
    item.tooltip = [...details, name].filter(Boolean).join("\n") || "No transcript for this folder. Click to choose one.";
    item.backgroundColor = snapshot ? background(snapshot) : undefined;
    item.command = source || error ? "ullage.showReport" : "ullage.chooseSource";
  };
  draw(follower.reading);
  follower.onChanged(draw);
  item.show();
  return item;
}

function label({ usedTokens, pressurePercent, headroomTokens, approximationNote }: Snapshot): string {
  const used = pressurePercent === null ? tokens(usedTokens) : `${Math.floor(pressurePercent)}%`;
  const left = headroomTokens === null ? "" : ` · ${tokens(headroomTokens)} left`;
  return `ctx ${approximationNote ? "~" : ""}${used}${left}`;
}

function describe({ modelName, usedTokens, contextWindow, approximationNote }: Snapshot): (string | null)[] {
  const limit = contextWindow === null ? "" : ` of ${tokens(contextWindow)}`;
  return [`${modelName}: ${tokens(usedTokens)}${limit} tokens used`, approximationNote];
}

function background({ pressurePercent, contextWindow }: Snapshot): ThemeColor | undefined {
  // With a window, a null pressure means that the reserve leaves no room at all.
  const pressure = pressurePercent ?? (contextWindow === null ? 0 : 100);
  if (pressure >= 90) return new ThemeColor("statusBarItem.errorBackground");
  return pressure >= 70 ? new ThemeColor("statusBarItem.warningBackground") : undefined;
}
