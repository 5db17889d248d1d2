// All that this client knows about providers: their paths and headers.
import type { Prepared } from "../protocol.js";

const MODEL_PATH = /(\/(messages|chat\/completions|responses|converse|converse-stream)|:(streamG|g)enerateContent)\/?$/;
// Claude's own JSON through Bedrock and Vertex. Named so that it does not bypass a guard in silence.
const UNREAD_MODEL_PATH = /(\/model\/.+\/invoke(-with-response-stream)?|:(streamR|r)awPredict)\/?$/;
// These carry the whole conversation too. They are never edited, but a guard checks them.
const COUNT_PATH = /(\/(count[_-]tokens|responses\/input_tokens|responses\/compact)|:countTokens)\/?$/;
const CONVERSATION_HEADERS = ["x-claude-code-session-id", "x-claude-code-agent-id", "thread-id", "x-session-id"];
const LIST_HEADER = "anthropic-beta";
const KEY_HEADER = /(authorization|key|token)$/;
const SHORTEST_KEY = 8;

/** A POST to a model, with its body read so that it can be sent more than once. */
export interface ModelCall {
  url: URL;
  headers: Headers;
  body: string | Uint8Array;
  signal: AbortSignal | undefined;
}

/** Also reads a call to count tokens. Gives nothing for any other request, and leaves its body unread. */
export async function readModelCall(...[input, init = {}]: Parameters<typeof fetch>): Promise<ModelCall | undefined> {
  const request = typeof input === "object" && "url" in input ? input : undefined;
  if ((init.method ?? request?.method)?.toUpperCase() !== "POST") return undefined;
  const url = new URL(request?.url ?? String(input));
  if (![MODEL_PATH, UNREAD_MODEL_PATH, COUNT_PATH].some((path) => path.test(pathOf(url)))) return undefined;
  const headers = new Headers(init.headers ?? request?.headers);
  const signal = init.signal ?? request?.signal;
  if (typeof init.body === "string") return { url, headers, signal, body: init.body };
  const content = new Response(init.body ?? request?.body);
  // As fetch would. A form's type holds the boundary between its parts.
  const impliedType = content.headers.get("content-type");
  if (impliedType && !headers.has("content-type")) headers.set("content-type", impliedType);
  return { url, headers, signal, body: new Uint8Array(await content.arrayBuffer()) };
}

export function isOnlyChecked({ url }: ModelCall): boolean {
  return COUNT_PATH.test(pathOf(url));
}

function pathOf(url: URL): string {
  return url.pathname.replace(/%3A/gi, ":");
}

/** Throws, with a reason that quotes none of it, if the body cannot be edited. */
export function editableJson({ url, headers, body }: ModelCall): Record<string, unknown> {
  if (!MODEL_PATH.test(pathOf(url))) throw new Error("ullage does not read this API.");
  if (headers.get("authorization")?.startsWith("AWS4-") || url.searchParams.has("X-Amz-Signature")) {
    throw new Error("Its body is signed.");
  }
  if ((headers.get("content-encoding") ?? "identity") !== "identity") throw new Error("Its body is compressed.");
  return parseBody(body);
}

export function parseBody(body: ModelCall["body"]): Record<string, unknown> {
  try {
    const json = JSON.parse(typeof body === "string" ? body : new TextDecoder("utf-8", { fatal: true }).decode(body));
    if (json && typeof json === "object" && !Array.isArray(json)) return json;
  } catch {
    // The parser's message would quote the body.
  }
  throw new Error("Its body is not a JSON object.");
}

export function conversationOf({ headers }: ModelCall): string | undefined {
  return CONVERSATION_HEADERS.flatMap((name) => headers.get(name) || []).join("/") || undefined;
}

/** Some gateways quote the request's key in an error. */
export function withoutKeys(text: string, { url, headers }: ModelCall): string {
  const values = [...headers, ...url.searchParams].filter(([name]) => KEY_HEADER.test(name)).map(([, value]) => value);
  const keys = values.flatMap((value) => value.split(" ")).filter((word) => word.length >= SHORTEST_KEY);
  return keys.reduce((rest, key) => rest.replaceAll(key, ""), text);
}

/** The call as the server wants it sent. If the request needs no edit, it keeps its bytes. */
export function withEdits(call: ModelCall, prepared: Prepared): ModelCall {
  const headers = new Headers(call.headers);
  for (const [name, value] of Object.entries(prepared.headers)) {
    headers.set(name, name.toLowerCase() === LIST_HEADER ? mergeLists(headers.get(name) ?? "", value) : value);
  }
  if (!prepared.request) return { ...call, headers };
  headers.delete("content-length");
  return { ...call, headers, body: JSON.stringify(prepared.request) };
}

function mergeLists(...lists: string[]): string {
  const items = lists.flatMap((list) => list.split(",")).map((item) => item.trim());
  return [...new Set(items)].filter(Boolean).join(",");
}

/** A response and not an exception, because SDKs take any exception for a network fault, and retry. */
export function refusal(reason: string): Response {
  const message = `ullage did not send this request. ${reason}`;
  const body = { type: "error", message, error: { type: "ullage_refused", code: 400, status: "REFUSED", message } };
  return Response.json(body, { status: 400, headers: { "x-should-retry": "false" } });
}
