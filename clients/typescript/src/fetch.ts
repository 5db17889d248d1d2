import type { Prepared, PrepareParams } from "../protocol.js";
import { Client } from "./client.js";
import { mayHaveConfig } from "./configFile.js";
import { Disconnected, messageOf, UllageError } from "./errors.js";
import { Exchange } from "./exchange.js";
import { type ModelCall, readCall, refusal, routeOf, textsToCheck, withEdits } from "./modelCall.js";
import { Overdue, Preparer } from "./preparer.js";
import { emitWarning, once } from "./warnings.js";

const GUARDS_ARE_OFF = 'Naming guards does not turn them on. Set guardAppends to "redact" or "reject".';

type FromTheCall = "request" | "url" | "headers" | "serverWindow" | "dryRun" | "ifChanged" | "workDoneToken";

/** The parameters of `context/prepare`, and these. */
export interface FetchOptions extends Omit<PrepareParams, FromTheCall> {
  /** Default: one client for the whole program, which runs `ullage serve`. */
  client?: Client;
  /** What sends the requests. Default: the global `fetch`. */
  fetch?: typeof fetch;
  /** Runs once for each model call that was prepared and sent. After an overflow, it gets the last attempt. */
  onCall?: (prepared: Omit<Prepared, "request">) => void;
  /** Gets each distinct warning once. Default: `process.emitWarning`. */
  onWarning?: (message: string) => void;
}

const sharedClient = new Client();

/** A `fetch` for a model's SDK, which keeps each request within the budget. */
export function ullageFetch(options: FetchOptions = {}): typeof fetch {
  const { client = sharedClient, fetch: inner, onCall, onWarning = emitWarning, ...settings } = options;
  const [preparer, warn] = [Preparer.of(client), once(onWarning)];
  const needsGuardInConfig = settings.guards && !settings.guardAppends;
  if (needsGuardInConfig && !mayHaveConfig()) throw new TypeError(GUARDS_ARE_OFF);

  const hasGuard = () => (settings.guardAppends ? settings.guardAppends !== "off" : preparer.configSetsGuard);

  async function askAboutGuard(signal?: AbortSignal): Promise<void> {
    if (!settings.guardAppends) await preparer.askAboutGuard(signal);
  }

  /** Guards a request that goes as it is. Gives nothing if it may be sent. */
  async function check(call: ModelCall): Promise<Response | undefined> {
    try {
      for (const text of await textsToCheck(call)) {
        const params = { text, document: true, guards: settings.guards };
        const { verdict, reason } = await preparer.check(params, call.signal);
        if (verdict === "tripwire") return refusal(`A guard tripped: ${reason}. This request cannot be redacted.`);
      }
      return undefined;
    } catch (error) {
      call.signal?.throwIfAborted();
      return unchecked(error);
    }
  }

  /** For a request that could not be fitted. Gives nothing if it may be sent as it is. */
  async function refusalAfter(error: unknown, call: ModelCall): Promise<Response | undefined> {
    call.signal?.throwIfAborted();
    if (error instanceof UllageError && error.kind === "tripwire") return refusal(error.message);
    const isDown = error instanceof Disconnected || error instanceof Overdue;
    const refused = hasGuard() ? (isDown ? unchecked(error) : await check(call)) : undefined;
    if (!refused && call.kind !== "count") warn(`ullage sent a request unchanged. ${messageOf(error)}`);
    return refused;
  }

  return async (input, init) => {
    const upstream = inner ?? fetch;
    const route = routeOf(input, init);
    if (route?.kind === "other") await askAboutGuard(route.signal).catch(() => {});
    if (!route || (route.kind === "other" && !hasGuard())) return upstream(input, init);
    const call = await readCall(route, input, init);
    const send = ({ headers, body }: ModelCall) => upstream(input, { ...init, headers, body });
    if (call.kind === "other") return (await check(call)) ?? send(call);

    const probe = (url: string, own: RequestInit) => upstream(url, { ...init, ...own });
    const exchange = new Exchange(call, { settings, preparer, warn, send, probe });
    let first: Prepared;
    try {
      await askAboutGuard(call.signal);
      if (needsGuardInConfig && !hasGuard()) return refusal(GUARDS_ARE_OFF);
      first = await exchange.prepare();
    } catch (error) {
      return (await refusalAfter(error, call)) ?? send(call);
    }
    if (call.kind === "count") return send(withEdits(call, first));
    const { prepared, response } = await exchange.run(first);
    const { request: _, ...outcome } = prepared;
    try {
      onCall?.(outcome);
    } catch (error) {
      // An SDK would take it for a network fault, and pay for the same call again.
      warn(`onCall failed. ${messageOf(error)}`);
    }
    return response;
  };
}

function unchecked(error: unknown): Response {
  return refusal(`A guard is set, and the request could not be checked. ${messageOf(error)}`);
}
