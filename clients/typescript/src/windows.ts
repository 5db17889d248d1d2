// Asks a local model server for a model's window. The twin of the Python client's windows.py.
import type { ModelCall } from "./modelCall.js";
import * as table from "./routes.js";

type Source = (typeof table.WINDOW_SOURCES)[number];
type Json = Record<string, unknown>;
/** The caller's own fetch, with the call's own options. */
export type SendProbe = (url: string, init: RequestInit) => Promise<Response>;

interface Memory {
  window?: number;
  source?: Source;
  expiry: number;
  updating?: Promise<void>;
}

const MAX_REMEMBERED = 1000;
const MAX_TOKENS = 1e12;
const KEEP_AWAY = [401, 429];
const STARTING = 503;
// For the whole program, which may make a new fetch for every step of a conversation.
const memories = new Map<string, Memory>();

/** The window for this call. It fails only if the call is aborted. */
export async function findWindow(send: SendProbe, call: ModelCall, request: Json, afresh: boolean) {
  const [root, model] = [rootOf(call.url), request.model ?? ""];
  // A request with no messages tells Ollama to load or unload a model.
  const isEmpty = Array.isArray(request.messages) && !request.messages.length;
  if (!root || typeof model !== "string" || isEmpty) return undefined;
  if (memories.size >= MAX_REMEMBERED) memories.clear();
  const key = `${root} ${model} ${JSON.stringify(pick(request, `${table.LOAD_OPTIONS}.${table.WINDOW_OPTION}`))}`;
  const memory = memories.get(key) ?? { expiry: 0 };
  memories.set(key, memory);
  if (afresh || Date.now() >= memory.expiry) {
    const inquiry = new Inquiry(send, root, call.headers, model, request);
    memory.updating ??= inquiry
      .update(memory)
      .catch((error) => {
        const isDown = !inquiry.hasHeard && error?.name !== "TimeoutError";
        return isDown ? table.MEMORY_SECONDS.down : lifetimeOf(memory);
      })
      .then((seconds) => void Object.assign(memory, { expiry: Date.now() + seconds * 1000, updating: undefined }));
    await unlessAborted(memory.updating, call.signal);
  }
  return memory.window;
}

function lifetimeOf({ source }: Memory): number {
  return table.MEMORY_SECONDS[source ? "answered" : "none"];
}

/** Other calls may be waiting for the same work, so an abort does not end it. */
function unlessAborted(work: Promise<void>, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const abort = () => reject(signal?.reason);
    signal?.addEventListener("abort", abort);
    void work.then(resolve).finally(() => signal?.removeEventListener("abort", abort));
  });
}

function rootOf({ hostname, origin, pathname }: URL): string | undefined {
  const host = `.${hostname}`.replace(/\.$/, "");
  const match = new RegExp(table.LOCAL_PATH).exec(pathname);
  if (!match || table.HOSTED_DOMAINS.some((domain) => host.endsWith(`.${domain}`))) return undefined;
  return origin + pathname.slice(0, match.index);
}

/** One round of questions to one server. */
class Inquiry {
  readonly #answers = new Map<string, unknown>();
  #isUnwelcome = false;
  hasHeard = false;

  constructor(
    private readonly send: SendProbe,
    private readonly root: string,
    private readonly headers: Headers,
    private readonly model: string,
    private readonly request: Json,
  ) {}

  /** Gives the seconds for which the memory now holds. */
  async update(memory: Memory): Promise<number> {
    for (const source of new Set([memory.source ?? [], table.WINDOW_SOURCES].flat())) {
      let window = await this.#window(source);
      const isNew = source !== memory.source;
      const answer = await this.#get(source.path);
      const hasList = isObject(answer) && Array.isArray(answer[source.entries.split(".")[0]!]);
      if (!window && !(source.onDemand && hasList)) continue;
      if (isNew) Object.assign(memory, { source, window: undefined });
      // Even a loaded model is loaded if its window is news, because another program may have chosen that.
      if (source.load && (isNew || (memory.window && window !== memory.window))) window = await this.#load(source);
      memory.window = window ?? memory.window;
      // This call will load the model, so the next can learn its window.
      return isNew && !window ? 0 : lifetimeOf(memory);
    }
    memory.window = undefined;
    return lifetimeOf(memory);
  }

  async #window({ path, entries, name, figure }: Source): Promise<number | undefined> {
    const names = [this.model.toLowerCase(), this.model.toLowerCase() + table.DEFAULT_TAG];
    return pick(await this.#get(path), entries)
      .filter((entry) => !name || pick(entry, name).some((each) => names.includes(String(each).toLowerCase())))
      .flatMap((entry) => pick(entry, figure))
      .find((each): each is number => Number.isInteger(each) && Number(each) > 0 && Number(each) <= MAX_TOKENS);
  }

  /** Loads the model as the call itself is about to. No text goes with it, because no guard has run yet. */
  async #load(source: Source): Promise<number | undefined> {
    const given = this.request[table.LOAD_OPTIONS];
    const items = Object.entries(isObject(given) ? given : {});
    const options = Object.fromEntries(items.filter(([, value]) => ["number", "boolean"].includes(typeof value)));
    const body = JSON.stringify({ model: this.model, [table.LOAD_OPTIONS]: options });
    await this.#probe(source.load, table.PROBE_SECONDS.load, body);
    this.#answers.clear();
    return this.#window(source);
  }

  async #get(path: string): Promise<unknown> {
    if (!this.#answers.has(path) && !this.#isUnwelcome) {
      const filled = path.replace("{model}", encodeURIComponent(this.model));
      const { status, text } = await this.#probe(filled, table.PROBE_SECONDS.ask);
      if (status === STARTING) throw new Error("The server is starting.");
      this.hasHeard = true;
      this.#isUnwelcome = KEEP_AWAY.includes(status);
      try {
        this.#answers.set(path, status === 200 ? JSON.parse(text) : undefined);
      } catch {
        this.#answers.set(path, undefined);
      }
    }
    return this.#answers.get(path);
  }

  async #probe(path: string, seconds: number, body?: string) {
    const headers = new Headers([...this.headers].filter(([name]) => !new RegExp(table.BODY_HEADER).test(name)));
    if (body) headers.set("content-type", "application/json");
    const [method, signal] = [body ? "POST" : "GET", AbortSignal.timeout(seconds * 1000)];
    // A redirect would take the key to another host.
    const response = await this.send(this.root + path, { method, headers, body, signal, redirect: "manual" });
    return { status: response.status, text: await response.text() };
  }
}

function isObject(value: unknown): value is Json {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

function pick(value: unknown, keys: string): unknown[] {
  const step = (found: unknown[], key: string) => found.flatMap((each) => (isObject(each) ? (each[key] ?? []) : []));
  return keys.split(".").filter(Boolean).reduce(step, [value]);
}
