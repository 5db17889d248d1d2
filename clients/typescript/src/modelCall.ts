// What a request's URL, headers and body say, by the protocol's table.
import { unescape } from "node:querystring";
import type { Prepared } from "../protocol.js";
import * as table from "./routes.js";

type Kind = keyof typeof table.PATHS;

/** A POST to a model, with its body read so that it can be sent more than once. */
export interface ModelCall {
  kind: Kind;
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
  const kind = kindOf(url);
  if (!kind) return undefined;
  const headers = new Headers(init.headers ?? request?.headers);
  const signal = init.signal ?? request?.signal;
  if (typeof init.body === "string") return { kind, url, headers, signal, body: init.body };
  const content = new Response(init.body ?? request?.body);
  // As fetch would. A form's type holds the boundary between its parts.
  const impliedType = content.headers.get("content-type");
  if (impliedType && !headers.has("content-type")) headers.set("content-type", impliedType);
  return { kind, url, headers, signal, body: new Uint8Array(await content.arrayBuffer()) };
}

function kindOf(url: URL): Kind | undefined {
  const path = unescape(url.pathname);
  return (Object.keys(table.PATHS) as Kind[]).find((kind) => new RegExp(table.PATHS[kind]).test(path));
}

function queryOf(url: URL): [string, string][] {
  return [...url.searchParams].map(([name, value]) => [name.toLowerCase(), value]);
}

/** Throws, with a reason that quotes none of it, if the body cannot be edited. */
export function editableJson({ kind, url, headers, body }: ModelCall): Record<string, unknown> {
  if (kind === "unread") throw new Error("ullage does not read this API.");
  const isSignedInQuery = queryOf(url).some(([name]) => name === table.SIGNED_QUERY);
  if (isSignedInQuery || headers.get("authorization")?.startsWith(table.SIGNED_AUTHORIZATION)) {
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
  return table.CONVERSATION_HEADERS.flatMap((name) => headers.get(name) || []).join("/") || undefined;
}

/** Some gateways quote the request's key, or its whole URL, in an error. */
export function withoutKeys(text: string, { url, headers }: ModelCall): string {
  const named = [...headers, ...queryOf(url)].filter(([name]) => new RegExp(table.KEY_NAME).test(name));
  const values = [...named.map(([, value]) => value), unescape(url.password)];
  const keys = values.flatMap((value) => value.split(/\s/)).filter((word) => word.length >= table.SHORTEST_KEY);
  // The longest first, because one key may begin with another.
  keys.sort((one, other) => other.length - one.length);
  return keys.reduce((rest, key) => rest.replaceAll(key, "").replaceAll(encodeURIComponent(key), ""), text);
}

/** The call as the server wants it sent. If the request needs no edit, it keeps its bytes. */
export function withEdits(call: ModelCall, prepared: Prepared): ModelCall {
  const headers = new Headers(call.headers);
  for (const [name, value] of Object.entries(prepared.headers)) {
    const isList = table.LIST_HEADERS.includes(name.toLowerCase());
    headers.set(name, isList ? mergeLists(headers.get(name) ?? "", value) : value);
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
