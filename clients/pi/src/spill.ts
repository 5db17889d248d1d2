/** Keeps a result that is over pi's limit for tool output out of the model's context. */

import { randomUUID } from "node:crypto";
import { mkdir, readdir, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { DEFAULT_MAX_BYTES, DEFAULT_MAX_LINES, getAgentDir } from "@earendil-works/pi-coding-agent";

const KEPT_FILES = 20;

/** The result as compact JSON, or an envelope that names the file that holds it. */
export async function inlineOrSpill(result: object): Promise<string> {
  const json = JSON.stringify(result);
  if (Buffer.byteLength(json) <= DEFAULT_MAX_BYTES) return json;

  const folder = join(getAgentDir(), "ullage-reports");
  await mkdir(folder, { recursive: true, mode: 0o700 });
  const newestFirst = (await readdir(folder)).filter((name) => /^\d+-.+\.json$/.test(name)).sort().reverse();
  await Promise.all(newestFirst.slice(KEPT_FILES - 1).map((name) => rm(join(folder, name), { force: true })));

  // Indented, because pi's read tool pages by lines and refuses a single one this long.
  const text = JSON.stringify(result, null, 1);
  const fullOutputPath = join(folder, `${Date.now()}-${randomUUID()}.json`);
  await writeFile(fullOutputPath, text, { mode: 0o600 });
  return JSON.stringify({
    truncated: true,
    fullOutputPath,
    totalLines: text.split("\n").length,
    totalBytes: Buffer.byteLength(text),
    maxLines: DEFAULT_MAX_LINES,
    maxBytes: DEFAULT_MAX_BYTES,
  });
}
