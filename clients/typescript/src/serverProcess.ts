import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import type { Socket } from "node:net";

const STDERR_TAIL_CHARACTERS = 2000;
const LAST_OUTPUT_MS = 200;
const PATIENCE_MS = 5000;

/** `ullage serve` as a child process. It stops at the end of its input, so it ends when this program does. */
export class ServerProcess {
  /** Says why the server ended. */
  readonly ended: Promise<string>;
  readonly #child: ChildProcessWithoutNullStreams;
  #stuckTimer?: NodeJS.Timeout;

  constructor([program = "", ...args]: readonly string[], onLine: (line: string) => void) {
    // Detached, so that a program that handles Ctrl-C keeps its server.
    const child = (this.#child = spawn(program, args, { detached: true, windowsHide: true }));
    let stderr = "";
    this.ended = new Promise((resolve) => {
      const explain = () => {
        const how = child.signalCode ? `was killed by ${child.signalCode}` : `exited with status ${child.exitCode}`;
        const cause = stderr.trim().split("\n").at(-1);
        resolve(cause ? `The server ${how}: ${cause}` : `The server ${how}.`);
      };
      child.on("error", ({ code }: NodeJS.ErrnoException) =>
        resolve(`Cannot start ${program} (${code}). Install ullage, or give the client its command.`),
      );
      child.on("close", explain);
      // There is no `close` while a process that the server started still holds its pipes.
      child.on("exit", () => setTimeout(explain, LAST_OUTPUT_MS).unref());
    });
    // With no descriptors left, Node makes no pipes, and reports that later as an `error`.
    if (!child.stdin) throw new Error("there are too many open files");
    // A failed write means that the server has ended, which is reported above.
    child.stdin.on("error", () => {});
    child.stderr.setEncoding("utf8").on("data", (text) => (stderr = (stderr + text).slice(-STDERR_TAIL_CHARACTERS)));
    // Not readline, which also ends a line at U+2028. JSON may hold that unescaped.
    let unfinished = "";
    child.stdout.setEncoding("utf8").on("data", (text: string) => {
      const lines = text.split("\n");
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop() ?? "";
      lines.forEach(onLine);
    });
    this.keepNodeAlive(false);
  }

  writeLine(line: string): void {
    this.#child.stdin.write(`${line}\n`);
  }

  keepNodeAlive(keep: boolean): void {
    const { stdin, stdout, stderr } = this.#child;
    for (const handle of [this.#child, stdin as Socket, stdout as Socket, stderr as Socket]) {
      if (keep) handle.ref();
      else handle.unref();
    }
    clearTimeout(this.#stuckTimer);
    // A write that nobody reads would keep Node alive even so.
    const killIfStuck = () => stdin.writableLength > 0 && this.#child.kill("SIGKILL");
    if (!keep && stdin.writableLength > 0) this.#stuckTimer = setTimeout(killIfStuck, PATIENCE_MS).unref();
  }

  /** Killing is safe: whatever the server has acknowledged is already on disk. */
  async stop(): Promise<void> {
    this.#child.stdin.end();
    const timer = setTimeout(() => this.#child.kill("SIGKILL"), PATIENCE_MS);
    await this.ended;
    clearTimeout(timer);
  }
}
