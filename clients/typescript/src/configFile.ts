import { statSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";

/** Whether a config file may exist. Only the server reads it, so this matters just while no server has answered. */
export function mayHaveConfig(): boolean {
  try {
    statSync(join(configFolder(), "config.toml"));
    return true;
  } catch (error) {
    return !["ENOENT", "ENOTDIR"].includes((error as NodeJS.ErrnoException).code ?? "");
  }
}

function configFolder(): string {
  const { ULLAGE_HOME, XDG_CONFIG_HOME, LOCALAPPDATA } = process.env;
  if (ULLAGE_HOME) return ULLAGE_HOME.replace(/^~(?=$|[/\\])/, homedir);
  if (process.platform === "win32") return join(LOCALAPPDATA || join(homedir(), "AppData", "Local"), "ullage");
  const usual = process.platform === "darwin" ? "Library/Application Support" : ".config";
  return join(XDG_CONFIG_HOME?.trim() || join(homedir(), usual), "ullage");
}
