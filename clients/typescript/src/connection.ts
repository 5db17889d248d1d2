import { Disconnected, messageOf, UllageError } from "./errors.js";
import { parseExactly } from "./exactJson.js";
import { ServerProcess } from "./serverProcess.js";

const METHOD_NOT_FOUND = -32601;
const INTERNAL_ERROR = -32603;

/** One step of a long call. */
export interface Progress {
  kind: "begin" | "report" | "end";
  title?: string;
  message?: string;
  percentage?: number;
}

export interface CallOptions {
  /** Cancels the server's work, and rejects the call with the signal's reason. */
  signal?: AbortSignal;
  onProgress?: (step: Progress) => void;
}

interface Message {
  id?: number | string | null;
  method?: string;
  params?: any;
  result?: unknown;
  error?: { code: number; message: string; data?: Record<string, unknown> };
}

interface Call extends CallOptions {
  resolve(result: unknown): void;
  reject(error: unknown): void;
}

type Handlers = Record<string, ((params: any) => unknown) | undefined>;

/** Untyped JSON-RPC with one server process. It keeps Node alive only while a call waits for its answer. */
export class Connection {
  readonly #server: ServerProcess;
  readonly #handlers: Handlers;
  readonly #calls = new Map<Message["id"], Call>();
  #lastId = 0;
  #isOpen = true;

  constructor(command: readonly string[], handlers: Handlers) {
    this.#handlers = handlers;
    try {
      this.#server = new ServerProcess(command, (line) => this.#receive(line));
    } catch (error) {
      throw new Disconnected(`Cannot start ${command[0]}: ${messageOf(error)}.`);
    }
    void this.#server.ended.then((reason) => this.#end(reason));
  }

  get isOpen(): boolean {
    return this.#isOpen;
  }

  async call(method: string, params: object, { signal, onProgress }: CallOptions): Promise<unknown> {
    const id = ++this.#lastId;
    this.#send({ id, method, params: onProgress ? { ...params, workDoneToken: id } : params });
    const cancel = () => {
      this.#cancel(id);
      this.#calls.get(id)?.reject(signal?.reason);
    };
    signal?.addEventListener("abort", cancel);
    this.#server.keepNodeAlive(true);
    try {
      return await new Promise((resolve, reject) => this.#calls.set(id, { resolve, reject, onProgress }));
    } finally {
      signal?.removeEventListener("abort", cancel);
      this.#calls.delete(id);
      this.#server.keepNodeAlive(this.#calls.size > 0);
    }
  }

  close(reason: string): Promise<void> {
    for (const id of this.#calls.keys()) this.#cancel(id);
    this.#end(reason);
    return this.#server.stop();
  }

  #end(reason: string): void {
    this.#isOpen = false;
    for (const call of this.#calls.values()) call.reject(new Disconnected(reason));
  }

  #cancel(id: Message["id"]): void {
    this.#send({ method: "$/cancelRequest", params: { id } });
  }

  #send(message: Message): void {
    if (this.#isOpen) this.#server.writeLine(JSON.stringify({ jsonrpc: "2.0", ...message }));
  }

  #receive(line: string): void {
    const message = parse(line);
    if (!message) return void this.close("The server sent something that is not JSON-RPC.");
    if (message.method) return void this.#serve(message.method, message);
    const { id, result, error } = message;
    // An error without an id is about a request that the server could not read. Any call may have sent it.
    for (const call of id === null ? this.#calls.values() : [this.#calls.get(id)]) {
      if (error) call?.reject(new UllageError(error.message, error.code, error.data));
      else call?.resolve(result);
    }
  }

  async #serve(method: string, { id, params }: Message): Promise<void> {
    const handler = this.#handlers[method];
    try {
      if (method === "$/progress") return this.#calls.get(params.token)?.onProgress?.(params.value);
      const result = await handler?.(params);
      if (id === undefined) return;
      if (handler) this.#send({ id, result: result ?? {} });
      else this.#send({ id, error: { code: METHOD_NOT_FOUND, message: `This client does not handle ${method}.` } });
    } catch (error) {
      if (id === undefined)
        process.emitWarning(`The handler of ${method} failed: ${messageOf(error)}`, "UllageWarning");
      else this.#send({ id, error: { code: INTERNAL_ERROR, message: messageOf(error) } });
    }
  }
}

function parse(line: string): Message | undefined {
  try {
    const message = parseExactly(line);
    return message.jsonrpc === "2.0" ? message : undefined;
  } catch {
    return undefined;
  }
}
