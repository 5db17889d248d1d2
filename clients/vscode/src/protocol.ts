export type { Changed, Methods, Report, Snapshot } from "../../typescript/protocol.js" with { "resolution-mode": "import" };

/** What the gauge and the report can follow. */
export type Source = { path: string } | { sessionId: string };

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
