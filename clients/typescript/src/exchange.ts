import type { Prepared, PrepareParams } from "../protocol.js";
import { messageOf, UllageError } from "./errors.js";
import { conversationOf, editableJson, type ModelCall, windowHeadersOf, withEdits, withoutKeys } from "./modelCall.js";
import type { Preparer } from "./preparer.js";
import { Reply } from "./reply.js";
import { ABOUT_THE_KEY, MAX_RETRIES, WARNING_CODES } from "./routes.js";
import type { Warn } from "./warnings.js";
import { findWindow, type SendProbe } from "./windows.js";

interface Means {
  settings: Omit<PrepareParams, "request">;
  preparer: Preparer;
  warn: Warn;
  send: (call: ModelCall) => Promise<Response>;
  probe: SendProbe;
}

/** One model call: fitting it, sending it, and fitting it again where that helps. */
export class Exchange {
  constructor(
    private readonly call: ModelCall,
    private readonly means: Means,
  ) {}

  async prepare(afterOverflow = false): Promise<Prepared> {
    const { call } = this;
    const { settings, preparer, warn, probe } = this.means;
    const request = editableJson(call);
    const params = {
      ...settings,
      request,
      // The query and the user info may hold a key.
      url: call.url.origin + call.url.pathname,
      conversationId: settings.conversationId ?? conversationOf(call),
      headers: windowHeadersOf(call),
      serverWindow: settings.contextWindow == null ? await findWindow(probe, call, request, afterOverflow) : undefined,
      dryRun: call.kind === "count" || undefined,
      ifChanged: true,
    };
    const prepared = await preparer.prepare(params, call.signal);
    prepared.noteCodes?.forEach((code, index) => {
      if (WARNING_CODES.includes(code)) warn(`ullage fitted a request. ${prepared.notes[index]}`);
    });
    return prepared;
  }

  /** Gives the last attempt. */
  async run(prepared: Prepared): Promise<{ prepared: Prepared; response: Response }> {
    for (let retries = 0; ; retries++) {
      const response = await this.means.send(withEdits(this.call, prepared));
      if (!response.body || ABOUT_THE_KEY.includes(response.status)) return { prepared, response };
      const reply = new Reply(response, response.body);
      if (!(await reply.hold())) {
        const observe = () => void this.#observe(prepared, reply).catch((error) => this.#warnUnread(error));
        return { prepared, response: reply.release(observe) };
      }
      const next = await this.#nextAttempt(prepared, reply, retries < MAX_RETRIES);
      if (!next) return { prepared, response: reply.release() };
      reply.discard();
      prepared = next;
    }
  }

  /** Gives nothing if there is no better request to send. The caller then gets the provider's own response. */
  async #nextAttempt(sent: Prepared, reply: Reply, mayRetry: boolean): Promise<Prepared | undefined> {
    try {
      const { overflow, retry, note } = await this.#observe(sent, reply).catch(async (error) => {
        if (!(error instanceof UllageError && error.kind === "notFound")) throw error;
        // A new server has not heard of the call.
        return this.#observe(await this.prepare(), reply);
      });
      if (note) this.means.warn(`ullage read the provider's error. ${note}`);
      if (!(retry ?? overflow) || !mayRetry) return undefined;
      const next = await this.prepare(overflow);
      return withEdits(this.call, next).body === withEdits(this.call, sent).body ? undefined : next;
    } catch (error) {
      this.call.signal?.throwIfAborted();
      this.means.warn(`ullage passed on the provider's response as it was. ${messageOf(error)}`);
      return undefined;
    }
  }

  #observe({ sessionId, callId }: Prepared, reply: Reply) {
    const { status, body } = reply.seen;
    const response = { status, body: withoutKeys(body, this.call) };
    return this.means.preparer.observe({ sessionId, callId: callId || undefined, response });
  }

  #warnUnread(error: unknown): void {
    this.means.warn(`ullage could not read a response. ${messageOf(error)}`);
  }
}
