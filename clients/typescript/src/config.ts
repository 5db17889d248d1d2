// The one thing that this client reads from the config file. It matters just when no server can be asked.
import { readFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";

/** In doubt, true: a refused request can be sent again, but a secret cannot be called back. */
export function configSetsGuard(): boolean {
  let text: string;
  try {
    // Without its zero bytes, UTF-16 reads as ASCII too.
    text = readFileSync(join(configFolder(), "config.toml"), "latin1").replaceAll("\0", "");
  } catch (error) {
    return !["ENOENT", "ENOTDIR"].includes((error as NodeJS.ErrnoException).code ?? "");
  }
  const mentions = text.replace(/#.*/g, "").match(/guard_?appends.*/gi) ?? [];
  return mentions.some((mention) => !/=\s*["']off["']\s*$/.test(mention));
}

/** Where the server looks, by the rules of Python's platformdirs. */
function configFolder(): string {
  const { ULLAGE_HOME, XDG_CONFIG_HOME, LOCALAPPDATA } = process.env;
  if (ULLAGE_HOME) return ULLAGE_HOME.replace(/^~(?=$|[/\\])/, homedir);
  if (process.platform === "win32") return join(LOCALAPPDATA || join(homedir(), "AppData", "Local"), "ullage");
  const usual = process.platform === "darwin" ? "Library/Application Support" : ".config";
  return join(XDG_CONFIG_HOME?.trim() || join(homedir(), usual), "ullage");
}
