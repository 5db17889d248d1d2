export type Warn = (message: string) => void;

const MAX_REMEMBERED = 1000;
// By listener, because a program may make a new fetch for every step of a conversation.
const warned = new WeakMap<Warn, Set<string>>();

export const emitWarning: Warn = (message) => process.emitWarning(message, "UllageWarning");

/** Tells the listener of each warning once. Warnings that differ only in their figures count as one. */
export function once(listener: Warn): Warn {
  const gists = warned.get(listener) ?? new Set();
  warned.set(listener, gists);
  return (message) => {
    const gist = message.replace(/\d[\d,.]*/g, "0");
    if (gists.has(gist)) return;
    if (gists.size >= MAX_REMEMBERED) gists.clear();
    gists.add(gist);
    listener(message);
  };
}
