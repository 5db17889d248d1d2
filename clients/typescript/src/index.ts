export type * from "../protocol.js";
export { Client, type ClientOptions, type Handlers } from "./client.js";
export type { CallOptions, Progress } from "./connection.js";
export { Disconnected, UllageError } from "./errors.js";
export { type FetchOptions, ullageFetch } from "./fetch.js";
