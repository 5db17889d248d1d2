import type { Prepared, PrepareParams } from "../protocol.js";
import { Client } from "./client.js";
import { mayHaveConfig } from "./configFile.js";
import { messageOf, UllageError } from "./errors.js";
import {
  conversationOf,
  editableJson,
  type ModelCall,
  parseBody,
  readModelCall,
  refusal,
  withEdits,
  withoutKeys,
} from "./modelCall.js";
import { Preparer } from "./preparer.js";
import { Reply } from "./reply.js";
import { ABOUT_THE_KEY, MAX_RETRIES, WARNING_CODES } from "./routes.js";
import { emitWarning, once } from "./warnings.js";

const GUARDS_ARE_OFF = 'Naming guards does not turn them on. Set guardAppends to "redact" or "reject".';

/** The parameters of `context/prepare`, and these. */
export interface FetchOptions extends Omit<PrepareParams, "request" | "url" | "ifChanged" | "workDoneToken"> {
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
  const { client = sharedClient, fetch: inner, onCall, onWarning: listener = emitWarning, ...settings } = options;
  const preparer = Preparer.of(client);
  const onWarning = once(listener);
  const needsGuardInConfig = settings.guards && !settings.guardAppends;
  if (needsGuardInConfig && !mayHaveConfig()) throw new TypeError(GUARDS_ARE_OFF);

  async function prepare(call: ModelCall): Promise<Prepared> {
    const conversationId = settings.conversationId ?? conversationOf(call);
    // The query and the user info may hold a key.
    const url = call.url.origin + call.url.pathname;
    const request = editableJson(call);
    const params = { ...settings, request, url, conversationId, ifChanged: true };
    const prepared = await preparer.prepare(params, call.signal);
    prepared.noteCodes?.forEach((code, index) => {
      if (WARNING_CODES.includes(code)) onWarning(`ullage fitted a request. ${prepared.notes[index]}`);
    });
    return prepared;
  }

  function hasGuard(): boolean {
    return settings.guardAppends ? settings.guardAppends !== "off" : preparer.configSetsGuard;
  }

  /** For a request that cannot be edited. Gives nothing if it may be sent. */
  async function whyRefused({ body, signal }: ModelCall): Promise<string | undefined> {
    try {
      const params = { text: JSON.stringify(parseBody(body)), document: true, guards: settings.guards };
      const { verdict, reason } = await preparer.check(params, signal);
      if (verdict !== "tripwire") return undefined;
      return `A guard tripped: ${reason}. A request to this path cannot be redacted.`;
    } catch (error) {
      signal?.throwIfAborted();
      return `A guard is set, and the request could not be checked. ${messageOf(error)}`;
    }
  }

  /** True after an overflow. */
  async function observe(call: ModelCall, { sessionId, callId }: Prepared, reply: Reply): Promise<boolean> {
    const { status, body } = reply.seen;
    try {
      const response = { status, body: withoutKeys(body, call) };
      return await preparer.observe({ sessionId, callId: callId || undefined, response });
    } catch (error) {
      onWarning(`ullage could not read a response. ${messageOf(error)}`);
      return false;
    }
  }

  /** Sends the call, and after an overflow sends a smaller one. Gives the last attempt. */
  async function exchange(call: ModelCall, prepared: Prepared, send: (call: ModelCall) => Promise<Response>) {
    for (let retries = 0; ; retries++) {
      const sent = withEdits(call, prepared);
      const response = await send(sent);
      if (!response.body || ABOUT_THE_KEY.includes(response.status)) return { prepared, response };
      const reply = new Reply(response, response.body);
      if (!(await reply.hold()))
        return { prepared, response: reply.release(() => void observe(call, prepared, reply)) };
      const overflow = await observe(call, prepared, reply);
      const smaller = overflow && retries < MAX_RETRIES ? await prepareAgain(call, sent) : undefined;
      if (!smaller) return { prepared, response: reply.release() };
      prepared = smaller;
    }
  }

  /** Gives nothing if there is no better request to send. The caller then gets the provider's own error. */
  async function prepareAgain(call: ModelCall, sent: ModelCall): Promise<Prepared | undefined> {
    try {
      const prepared = await prepare(call);
      return withEdits(call, prepared).body === sent.body ? undefined : prepared;
    } catch (error) {
      call.signal?.throwIfAborted();
      onWarning(`ullage could not shrink a request that the provider found too large. ${messageOf(error)}`);
      return undefined;
    }
  }

  return async (input, init) => {
    const upstream = inner ?? fetch;
    const call = await readModelCall(input, init);
    if (!call) return upstream(input, init);
    const send = ({ headers, body }: ModelCall) => upstream(input, { ...init, headers, body });
    if (call.kind === "count") {
      if (!settings.guardAppends) await preparer.askAboutGuard(call.signal).catch(() => {});
      const reason = hasGuard() && (await whyRefused(call));
      return reason ? refusal(reason) : send(call);
    }
    let first: Prepared;
    try {
      if (!settings.guardAppends) await preparer.askAboutGuard(call.signal);
      if (needsGuardInConfig && !hasGuard()) return refusal(GUARDS_ARE_OFF);
      first = await prepare(call);
    } catch (error) {
      call.signal?.throwIfAborted();
      if (error instanceof UllageError && error.kind === "tripwire") return refusal(error.message);
      if (hasGuard()) {
        return refusal(`A guard is set, and the request could not be checked and fitted. ${messageOf(error)}`);
      }
      onWarning(`ullage sent a request unchanged. ${messageOf(error)}`);
      return send(call);
    }
    const { prepared, response } = await exchange(call, first, send);
    const { request: _, ...outcome } = prepared;
    try {
      onCall?.(outcome);
    } catch (error) {
      // An SDK would take it for a network fault, and pay for the same call again.
      onWarning(`onCall failed. ${messageOf(error)}`);
    }
    return response;
  };
}
