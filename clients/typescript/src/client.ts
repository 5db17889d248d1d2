import { resolve } from "node:path";
import type { ClientMethods, Methods } from "../protocol.js";
import { type CallOptions, Connection } from "./connection.js";
import { Disconnected } from "./errors.js";

const CLOSED = "The client is closed.";

type Answer<Name extends keyof ClientMethods> = Name extends `client/${string}`
  ? ClientMethods[Name]["result"]
  : unknown;

/** What to do when the server sends a request or a notification. */
export type Handlers = {
  [Name in keyof ClientMethods]?: (params: ClientMethods[Name]["params"]) => Answer<Name> | Promise<Answer<Name>>;
};

export interface ClientOptions {
  /** The server's command line. Default: `["ullage", "serve"]`. */
  command?: readonly string[];
  /** Keep sessions in memory, not on disk. */
  memory?: boolean;
  handlers?: Handlers;
}

/** Calls a private server, which the first call starts. If that server ends, the next call starts another. */
export class Client {
  readonly #command: readonly string[];
  readonly #handlers: Handlers;
  #connection?: Connection;
  #isClosed = false;

  constructor({ command = ["ullage", "serve"], memory = false, handlers = {} }: ClientOptions = {}) {
    this.#command = memory ? [...command, "--memory"] : command;
    this.#handlers = handlers;
  }

  async call<Name extends keyof Methods>(
    method: Name,
    params: Methods[Name]["params"],
    options: CallOptions = {},
  ): Promise<Methods[Name]["result"]> {
    options.signal?.throwIfAborted();
    if (this.#isClosed) throw new Disconnected(CLOSED);
    if (!this.#connection?.isOpen) this.#connection = new Connection(this.#command, this.#handlers);
    return (await this.#connection.call(method, withAbsolutePath(params), options)) as Methods[Name]["result"];
  }

  /** Ends the server now, and rejects the calls under way. A program that is about to exit need not call this. */
  async close(): Promise<void> {
    this.#isClosed = true;
    await this.#connection?.close(CLOSED);
  }
}

/** The server does not follow `process.chdir`. */
function withAbsolutePath(params: object = {}): object {
  const { path } = params as { path?: unknown };
  return typeof path === "string" && path && !path.startsWith("~") ? { ...params, path: resolve(path) } : params;
}
