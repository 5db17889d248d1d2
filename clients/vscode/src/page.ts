// The output of `ullage render --colour` as a page, in the theme's terminal colours.

export const COLUMNS = 72;
const CELL_WIDTH_IN_EMS = 0.61;

const colour = (name: string) => `color: var(--vscode-terminal-ansi${name})`;

/** By SGR code. */
const STYLES: Record<string, string> = {
  1: "font-weight: bold",
  2: "color: var(--vscode-descriptionForeground)",
  31: colour("Red"),
  32: colour("Green"),
  33: colour("Yellow"),
  34: colour("Blue"),
  35: colour("Magenta"),
  36: colour("Cyan"),
  90: colour("BrightBlack"),
  94: colour("BrightBlue"),
};

export function page(text: string): string {
  const body = text
    .replaceAll("&", "&amp;")
    .replaceAll("<", "&lt;")
    .replace(/\x1b\[(\d+)m([^\x1b]*)\x1b\[0m/g, (_, code, span) => `<span style="${STYLES[code] ?? ""}">${span}</span>`);
  return `<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
  pre {
    color: var(--vscode-editor-foreground);
    font-family: var(--vscode-editor-font-family);
    /* In a narrow panel, smaller text reads better than wrapped tables. */
    font-size: clamp(10px, (100vw - 56px) / ${COLUMNS * CELL_WIDTH_IN_EMS}, var(--vscode-editor-font-size));
    line-height: 1.4;
    white-space: pre-wrap;
  }
</style>
<pre>${body}</pre>
</html>`;
}
