// Finds and runs the `ullage` program.
import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { delimiter, isAbsolute, join } from "node:path";
import { workspace } from "vscode";
import type { Report, Source } from "./protocol";

/** Always absolute: the system would look for a bare or relative name in the workspace, on Windows even before PATH. */
export function findProgram(): string {
  const name = workspace.getConfiguration("ullage").get<string>("path") || "ullage";
  const onPath = (process.env.PATH ?? "").split(delimiter).map((folder) => join(folder, name));
  const found = [name, ...onPath]
    .flatMap((path) => (process.platform === "win32" ? [`${path}.exe`, path] : [path]))
    .find((path) => isAbsolute(path) && existsSync(path));
  if (!found) throw new Error(`Cannot find ${name}. Install ullage, or set ullage.path to its absolute path.`);
  return found;
}

function run(args: string[], { cwd, input }: { cwd?: string; input?: string }): Promise<string> {
  const options = { cwd, env: { ...process.env, PYTHONIOENCODING: "utf-8" }, maxBuffer: Infinity };
  return new Promise((resolve, reject) => {
    const child = execFile(findProgram(), args, options, (error, stdout, stderr) =>
      error ? reject(new Error(stderr.trim() || error.message)) : resolve(stdout.replace(/\r?\n$/, "")),
    );
    // A program that ends without reading has already failed above.
    child.stdin?.on("error", () => {}).end(input);
  });
}

export async function newestTranscript(): Promise<Source | undefined> {
  const folder = workspace.workspaceFolders?.[0]?.uri.fsPath;
  if (!folder) return undefined;
  // It fails when the folder has no transcript. A broken program shows up as a server that does not start.
  return run(["newest"], { cwd: folder }).then(
    (path) => ({ path }),
    () => undefined,
  );
}

export function renderReport(report: Report, columns: number, full: boolean): Promise<string> {
  const args = ["render", "report", "--colour", `--width=${columns}`, full ? "--full" : "--hint=see Show Full Report"];
  return run(args, { input: JSON.stringify(report) });
}
