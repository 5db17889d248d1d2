// Runs the jobs in its argument, one after another, and prints how each ended. It never closes anything.
import { type FetchOptions, type Prepared, ullageFetch } from "ullage";
import { AGENTS } from "./agents.ts";

interface Job {
  sdk: string;
  stream: boolean;
  url: string;
  options: FetchOptions;
  /** What the tool returns, after the file's name. */
  file: string;
  prompt: string;
  aborts: boolean;
}

for (const { sdk, options, file, aborts, ...job } of JSON.parse(process.argv[2]) as Job[]) {
  const calls: Prepared[] = [];
  const warnings: string[] = [];
  const listeners: FetchOptions = { onCall: (call) => calls.push(call), onWarning: (text) => warnings.push(text) };
  const inner = ullageFetch({ ...options, ...listeners });
  const abort = new AbortController();
  let fetches = 0;
  const outcome = await AGENTS[sdk]({
    ...job,
    fetch: (input, init) => (fetches++, inner(input, init)),
    read: (path) => `${path} holds:\n${file}`,
    signal: abort.signal,
    onText: () => aborts && abort.abort(),
  }).then(
    (text) => ({ text }),
    (error) => ({ error: error.message, status: error.status ?? error.statusCode }),
  );
  console.log(JSON.stringify({ ...outcome, fetches, calls, warnings }));
}
