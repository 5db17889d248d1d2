// What a request's URL, headers and body say, by the protocol's table.
import { unescape } from "node:querystring";
import type { Prepared } from "../protocol.js";
import { parseExactly } from "./exactJson.js";
import * as table from "./routes.js";

type Kind = keyof typeof table.PATHS;

/** `name` is the end of the path, which holds no id or key. */
export interface Route {
  kind: Kind | "other";
  name: string;
  url: URL;
  signal: AbortSignal | undefined;
}

/** A request with its body read, so that it can be sent more than once. */
export interface ModelCall extends Route {
  headers: Headers;
  body: string | Uint8Array;
}

/** Gives nothing for a request that cannot carry a prompt. */
export function routeOf(...[input, init = {}]: Parameters<typeof fetch>): Route | undefined {
  const request = requestIn(input);
  const method = (init.method ?? request?.method ?? "GET").toUpperCase();
  if (!table.CHECKED_METHODS.includes(method)) return undefined;
  const [url, signal] = [new URL(request?.url ?? String(input)), init.signal ?? request?.signal];
  for (const kind of method === "POST" ? (Object.keys(table.PATHS) as Kind[]) : []) {
    const name = new RegExp(table.PATHS[kind]).exec(unescape(url.pathname))?.[1];
    if (name) return { kind, name, url, signal };
  }
  return { kind: "other", name: "", url, signal };
}

export async function readCall(route: Route, ...[input, init = {}]: Parameters<typeof fetch>): Promise<ModelCall> {
  const request = requestIn(input);
  const headers = new Headers(init.headers ?? request?.headers);
  if (typeof init.body === "string") return { ...route, headers, body: init.body };
  const content = new Response(init.body ?? request?.body);
  // As fetch would. A form's type holds the boundary between its parts.
  const impliedType = content.headers.get("content-type");
  if (impliedType && !headers.has("content-type")) headers.set("content-type", impliedType);
  return { ...route, headers, body: new Uint8Array(await content.arrayBuffer()) };
}

function requestIn(input: Parameters<typeof fetch>[0]): Request | undefined {
  return typeof input === "object" && "url" in input ? input : undefined;
}

function queryOf(url: URL): [string, string][] {
  return [...url.searchParams].map(([name, value]) => [name.toLowerCase(), value]);
}

/** Throws, with a reason that quotes none of it, if the body cannot be edited. */
export function editableJson(call: ModelCall): Record<string, unknown> {
  const { kind, name, url, headers } = call;
  if (kind === "unread") throw new Error(`ullage does not read calls to ${name}.`);
  const isSignedInQuery = queryOf(url).some(([name]) => name === table.SIGNED_QUERY);
  if (isSignedInQuery || headers.get("authorization")?.startsWith(table.SIGNED_AUTHORIZATION)) {
    throw new Error("Its body is signed.");
  }
  return readObject(call);
}

/** A JSON object, or each part of a form, such as the file of a batch. A guard could miss a secret in all else. */
export async function textsToCheck(call: ModelCall): Promise<string[]> {
  const { body, headers } = call;
  if (!body.length) return [];
  if (!/^multipart\/form-data/i.test(headers.get("content-type") ?? "")) return [JSON.stringify(readObject(call))];
  requirePlain(headers);
  const form = await new Response(body, { headers }).formData().catch(() => undefined);
  if (!form) throw new Error("Its body is not a valid form.");
  const parts = [...form.values()].map(async (part) => (typeof part === "string" ? part : textOf(await part.bytes())));
  const texts = await Promise.all(parts).catch(() => undefined);
  if (!texts || texts.some((text) => text.includes("\0"))) throw new Error("Its body has a file that is not text.");
  return texts;
}

function requirePlain(headers: Headers): void {
  if ((headers.get("content-encoding") ?? "identity") !== "identity") throw new Error("Its body is compressed.");
}

function textOf(content: ModelCall["body"]): string {
  return typeof content === "string" ? content : new TextDecoder("utf-8", { fatal: true }).decode(content);
}

function readObject({ body, headers }: ModelCall): Record<string, unknown> {
  requirePlain(headers);
  try {
    const json = parseExactly(textOf(body));
    if (json && typeof json === "object" && !Array.isArray(json)) return json;
  } catch {
    // The parser's message would quote the body.
  }
  throw new Error("Its body is not a JSON object.");
}

export function conversationOf({ headers }: ModelCall): string | undefined {
  return table.CONVERSATION_HEADERS.flatMap((name) => headers.get(name) || []).join("/") || undefined;
}

export function windowHeadersOf({ headers }: ModelCall): Record<string, string> | undefined {
  const found = [...headers].filter(([name]) => table.WINDOW_HEADERS.includes(name));
  return found.length ? Object.fromEntries(found) : undefined;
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
