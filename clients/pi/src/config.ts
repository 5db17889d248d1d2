/** `ullage.json`: the defaults, then the user's file, then the project's. */

import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { CONFIG_DIR_NAME, type ExtensionContext, getAgentDir } from "@earendil-works/pi-coding-agent";
import { reason } from "./errors.ts";

const DEFAULTS = { agentToolEnabled: false, digestCompaction: false, command: "ullage" };
export type Config = typeof DEFAULTS;
export type Switch = Exclude<keyof Config, "command">;

const userFile = () => join(getAgentDir(), "ullage.json");
export const projectFile = (cwd: string) => join(cwd, CONFIG_DIR_NAME, "ullage.json");

/** Without `ctx`, only the user's own file counts. */
export function readConfig(ctx?: ExtensionContext): { config: Config; warnings: string[] } {
  const config = { ...DEFAULTS };
  const warnings: string[] = [];
  for (const file of ctx?.isProjectTrusted() ? [userFile(), projectFile(ctx.cwd)] : [userFile()]) {
    try {
      for (const [key, value] of Object.entries(readObject(file))) {
        const fault = faultIn(key, value, file);
        if (fault) warnings.push(`${file}: ${JSON.stringify(key)} ${fault}, and is ignored.`);
        else Object.assign(config, { [key]: value });
      }
    } catch (error) {
      warnings.push(`${reason(error)} It is ignored.`);
    }
  }
  return { config, warnings };
}

/** Throws if the file is malformed, so that what the user typed is not lost. */
export function saveSwitch(key: Switch, value: boolean): void {
  const saved = { ...readObject(userFile()), [key]: value };
  mkdirSync(getAgentDir(), { recursive: true });
  writeFileSync(userFile(), `${JSON.stringify(saved, null, 2)}\n`);
}

function readObject(file: string): object {
  if (!existsSync(file)) return {};
  try {
    const value: unknown = JSON.parse(readFileSync(file, "utf8").trim());
    if (value && typeof value === "object" && !Array.isArray(value)) return value;
  } catch {
    // The parser's message would quote the file, escape sequences and all.
  }
  throw new Error(`${file} cannot be read as a JSON object.`);
}

function faultIn(key: string, value: unknown, file: string): string | undefined {
  if (!Object.hasOwn(DEFAULTS, key)) return `is not one of ${Object.keys(DEFAULTS).join(", ")}`;
  if (key === "command" && file !== userFile()) return `may be set only in ${userFile()}`;
  const type = typeof DEFAULTS[key as keyof Config];
  return typeof value === type ? undefined : `must be a ${type}`;
}
