/** Runs the `ullage` command. It finds or starts the warm daemon, so pi has no server to look after. */

import { execFile } from "node:child_process";
import { homedir } from "node:os";
import type { Methods } from "../../typescript/protocol.d.ts";
import { readConfig } from "./config.ts";

const TIMEOUT_SECONDS = 60;

export async function call<Name extends keyof Methods>(
  method: Name,
  params: Methods[Name]["params"],
  signal?: AbortSignal,
): Promise<Methods[Name]["result"]> {
  return JSON.parse(await run(["call", method, "-"], params, signal));
}

/** Gives `input` to the command as JSON, and returns what it prints. */
export function run(args: string[], input: object, signal?: AbortSignal): Promise<string> {
  const { command } = readConfig().config;
  // From the home folder, a relative command or PATH entry cannot name a file of the project's.
  const options = { cwd: homedir(), signal, timeout: TIMEOUT_SECONDS * 1000, maxBuffer: Infinity };
  return new Promise((resolve, reject) => {
    const json = JSON.stringify(input);
    const child = execFile(command, args, options, (error, stdout, stderr) => {
      if (!error) resolve(stdout);
      else if (error.code === "ENOENT" || error.code === "EACCES")
        reject(new Error(`Cannot run "${command}". Install ullage, or set "command" in ullage.json to its path.`));
      else if (error.killed) reject(new Error(`"${command}" gave no answer in ${TIMEOUT_SECONDS} s.`));
      else reject(new Error(stderr.trim().replace(/^ullage: /, "") || error.message));
    });
    // A command that exits without reading is reported above, by its status.
    child.stdin?.on("error", () => {}).end(json);
  });
}
