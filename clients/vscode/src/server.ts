// The connection to `ullage serve`.
import { EventEmitter, window } from "vscode";
import { LanguageClient, type Middleware, State } from "vscode-languageclient/node";
import { literal } from "./labels";
import { findProgram } from "./program";
import { type Changed, type Methods, messageOf } from "./protocol";

// The last four are VS Code's own names for Markdown files that instruct an agent.
const LANGUAGES = ["json", "jsonl", "markdown", "plaintext", "prompt", "instructions", "chatagent", "skill"];
const STOPPED = 'The server has stopped. See Output > Ullage, then run "Ullage: Restart Server".';

const middleware: Middleware = {
  // A lens names the model, and the document chooses that name.
  async provideCodeLenses(document, token, next) {
    const lenses = await next(document, token);
    for (const { command } of lenses ?? []) if (command) command.title = literal(command.title);
    return lenses;
  },
};

export class Server {
  private readonly log = window.createOutputChannel("Ullage", { log: true });
  private readonly connectionChanged = new EventEmitter<void>();
  private readonly snapshotChanged = new EventEmitter<Changed>();
  private client?: LanguageClient;
  private lastRestart = Promise.resolve();

  /** Subscriptions do not outlive this event. */
  readonly onConnectionChanged = this.connectionChanged.event;
  readonly onSnapshotChanged = this.snapshotChanged.event;
  /** Why there is no server. Unset while it starts or runs. */
  failure?: string;

  get running(): boolean {
    return this.client?.isRunning() ?? false;
  }

  /** Restarts take turns, so that there is never a second client. */
  restart(): Promise<void> {
    return (this.lastRestart = this.lastRestart.then(async () => {
      await this.stop();
      try {
        this.start(findProgram());
      } catch (error) {
        this.announce(messageOf(error));
      }
    }));
  }

  async stop(): Promise<void> {
    const client = this.client;
    this.client = undefined;
    await client?.dispose().catch((error) => this.log.warn(messageOf(error)));
  }

  async request<M extends keyof Methods>(method: M, params: Methods[M]["params"]): Promise<Methods[M]["result"]> {
    if (!this.client || this.failure) throw new Error(this.failure ?? "The server has not started yet.");
    return this.client.sendRequest(method, params);
  }

  private start(command: string): void {
    const documentSelector = LANGUAGES.map((language) => ({ scheme: "file", language }));
    const options = { documentSelector, middleware, outputChannel: this.log };
    const client = new LanguageClient("ullage", "Ullage", { command, args: ["serve"] }, options);
    this.client = client;
    client.onNotification("context/changed", (change: Changed) => this.snapshotChanged.fire(change));
    client.onDidChangeState(({ newState }) => {
      const alive = newState === State.Starting || newState === State.Running;
      if (client === this.client) this.announce(alive ? undefined : STOPPED);
    });
    // Not awaited: a program that hangs must not hold up the next restart.
    client.start().catch(() => client === this.client && this.announce(STOPPED));
  }

  private announce(failure?: string): void {
    this.failure = failure;
    this.connectionChanged.fire();
  }
}
