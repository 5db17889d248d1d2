type Reviver = (key: string, value: unknown, context?: { source?: string }) => unknown;

const { rawJSON } = JSON as unknown as { rawJSON(text: string): unknown };

const keepDigits: Reviver = (_, value, context) =>
  typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source ?? "")
    ? rawJSON(context?.source ?? "")
    : value;

/** As `JSON.parse`, but an integer that a number would round, such as an id, is written out again unchanged. */
export function parseExactly(text: string): ReturnType<typeof JSON.parse> {
  // A reviver is slow, so only a text that may need one gets it.
  return JSON.parse(text, /[:,[]\s*-?\d{16}/.test(text) ? keepDigits : undefined);
}
