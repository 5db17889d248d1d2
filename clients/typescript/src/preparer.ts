import type {
  GuardParams,
  GuardResult,
  Methods,
  Observed,
  ObserveParams,
  Prepared,
  PrepareParams,
} from "../protocol.js";
import type { Client } from "./client.js";
import { mayHaveConfig } from "./configFile.js";
import { Disconnected } from "./errors.js";

// A server that takes longer counts as down.
const SECONDS = { observe: 30, prepare: 60, prepareWithSummarizer: 600 };
const preparers = new WeakMap<Client, Preparer>();

export class Overdue extends Error {}

/** The calls that a fetch makes to the server, in an order that lets each count use the last reply's usage. */
export class Preparer {
  readonly #client: Client;
  #observing = Promise.resolve();
  #configSetsGuard?: boolean;

  private constructor(client: Client) {
    this.#client = client;
  }

  /** One for each client, because a program may make a new fetch for every step of a conversation. */
  static of(client: Client): Preparer {
    const preparer = preparers.get(client) ?? new Preparer(client);
    preparers.set(client, preparer);
    return preparer;
  }

  /** Asked before each call, because the answer matters most once the server can no longer give it. */
  async askAboutGuard(signal?: AbortSignal): Promise<void> {
    this.#configSetsGuard = (await this.#call("daemon/status", {}, SECONDS.prepare, signal)).guardsAppends;
  }

  /** In doubt, true: a refused request can be sent again, but a secret cannot be called back. */
  get configSetsGuard(): boolean {
    return this.#configSetsGuard ?? mayHaveConfig();
  }

  async prepare(params: PrepareParams, signal?: AbortSignal): Promise<Prepared> {
    await this.#observing;
    const seconds = params.summarizer ? SECONDS.prepareWithSummarizer : SECONDS.prepare;
    return this.#call("context/prepare", params, seconds, signal);
  }

  check(params: GuardParams, signal?: AbortSignal): Promise<GuardResult> {
    return this.#call("guard/check", params, SECONDS.prepare, signal);
  }

  observe(params: ObserveParams): Promise<Observed & { retry?: boolean; note?: string | null }> {
    const observed = this.#call("context/observe", params, SECONDS.observe);
    this.#observing = Promise.allSettled([this.#observing, observed]).then(() => {});
    return observed;
  }

  async #call<Name extends keyof Methods>(
    method: Name,
    params: Methods[Name]["params"],
    seconds: number,
    callerSignal?: AbortSignal,
  ): Promise<Methods[Name]["result"]> {
    const overdue = new AbortController();
    const timer = setTimeout(
      () => overdue.abort(new Overdue(`The server gave no answer in ${seconds} s.`)),
      seconds * 1000,
    );
    const signal = callerSignal ? AbortSignal.any([callerSignal, overdue.signal]) : overdue.signal;
    try {
      return await this.#client.call(method, params, { signal });
    } catch (error) {
      if (!(error instanceof Disconnected)) throw error;
      // A client may learn that its server has gone only by calling it. This call starts another.
      return await this.#client.call(method, params, { signal });
    } finally {
      clearTimeout(timer);
    }
  }
}
