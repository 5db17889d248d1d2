/** Report sections from other extensions, gathered over pi's event bus so that neither imports the other. */

import { setTimeout as sleep } from "node:timers/promises";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { Problem } from "../../typescript/protocol.d.ts";
import { reason } from "./errors.ts";

const TIMEOUT_SECONDS = 2;

interface Provider {
  id: string;
  label: string;
  getData(): unknown;
}

export async function collectSections(pi: ExtensionAPI) {
  const providers: Provider[] = [];
  pi.events.emit("ullage:sections", { add: (provider: Provider) => providers.push(provider) });

  const sections: Record<string, unknown>[] = [];
  const problems: Problem[] = [];
  for (const [index, outcome] of (await Promise.allSettled(providers.map(read))).entries()) {
    if (outcome.status === "fulfilled") sections.push(outcome.value);
    else problems.push({ message: `Section ${providers[index]?.id} was left out: ${reason(outcome.reason)}` });
  }
  return { sections, problems };
}

async function read(provider: Provider): Promise<Record<string, unknown>> {
  const data = await Promise.race([provider.getData(), deadline()]);
  // What JSON cannot hold must fail here, and not take the whole request with it.
  return JSON.parse(JSON.stringify({ id: provider.id, label: provider.label, data }));
}

async function deadline(): Promise<never> {
  await sleep(TIMEOUT_SECONDS * 1000, undefined, { ref: false });
  throw new Error(`no answer in ${TIMEOUT_SECONDS} s`);
}
