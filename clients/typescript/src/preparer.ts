import type { ObserveParams, Prepared, PrepareParams } from "../protocol.js";
import type { Client } from "./client.js";
import { Disconnected } from "./errors.js";

// So that a server that hangs cannot hold up the program's exit for ever.
const OBSERVE_MS = 10_000;
const preparers = new WeakMap<Client, Preparer>();

/** The two calls that a fetch makes to the server, in an order that lets each count use the last reply's usage. */
export class Preparer {
  readonly #client: Client;
  #observing: Promise<unknown> = Promise.resolve();

  private constructor(client: Client) {
    this.#client = client;
  }

  /** One for each client, because a program may make a new fetch for every step of a conversation. */
  static of(client: Client): Preparer {
    const preparer = preparers.get(client) ?? new Preparer(client);
    preparers.set(client, preparer);
    return preparer;
  }

  async prepare(params: PrepareParams, signal?: AbortSignal): Promise<Prepared> {
    await this.#observing;
    return reconnecting(() => this.#client.call("context/prepare", params, { signal }));
  }

  /** True if the provider found the prompt too large. */
  async observe(params: ObserveParams): Promise<boolean> {
    const signal = AbortSignal.timeout(OBSERVE_MS);
    const observed = reconnecting(() => this.#client.call("context/observe", params, { signal }));
    this.#observing = Promise.allSettled([this.#observing, observed]).then(() => {});
    return (await observed).overflow;
  }
}

/** A client may learn that its server has gone only by calling it. Its next call starts another. */
function reconnecting<Result>(call: () => Promise<Result>): Promise<Result> {
  return call().catch((error) => (error instanceof Disconnected ? call() : Promise.reject(error)));
}
