// Only compiled. Each marked line is a mistake that the package's types must catch.
import { Client, type Snapshot, ullageFetch } from "ullage";

const client = new Client({ handlers: { "client/complete": ({ system }) => ({ text: system }) } });
export const snapshot: Snapshot = await client.call("context/snapshot", { sessionId: "a" });

// @ts-expect-error
await client.call("context/cuont", {});
// @ts-expect-error
await client.call("context/count", { txet: "" });
// @ts-expect-error
export const tokens: string = (await client.call("context/count", { text: "" })).tokens;
// @ts-expect-error
new Client({ handlers: { "client/complete": () => ({ words: "" }) } });
// @ts-expect-error
ullageFetch({ guardAppends: "sometimes" });
