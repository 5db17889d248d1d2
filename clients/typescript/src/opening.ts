// Tells a reply from an error by how the response opens. The twin of the Python client's opening.py.
import { ERROR_LINE, QUIET_LINES } from "./routes.js";

const QUIET = new RegExp(QUIET_LINES.join("|"));
const ERROR = new RegExp(ERROR_LINE);
const MAX_HELD_BYTES = 1024 * 1024;
const SHORTEST_FRAME = 16;

/** It is over at the first content, or at the end of an error's event. */
export class Opening {
  isOver = false;
  hasError = false;
  #unread = Buffer.alloc(0);
  #heldBytes = 0;

  add(chunk: Uint8Array): void {
    this.#unread = Buffer.concat([this.#unread, chunk]);
    this.#heldBytes += chunk.length;
    for (let line; !this.isOver && (line = this.#nextLine()); ) {
      if (this.hasError) {
        this.isOver = !line.trim();
      } else if (!QUIET.test(line)) {
        this.hasError = ERROR.test(line);
        this.isOver = !this.hasError;
      }
    }
    this.isOver ||= this.#heldBytes >= MAX_HELD_BYTES;
  }

  #nextLine(): string | undefined {
    const unread = this.#unread;
    // One of AWS's frames begins with its length, in four bytes of which the first is zero.
    const frameLength = () => Math.max(unread.length < 4 ? 0 : unread.readUInt32BE(), SHORTEST_FRAME);
    const length = unread[0] === 0 ? frameLength() : unread.indexOf("\n") + 1;
    if (!length || length > unread.length) return undefined;
    this.#unread = unread.subarray(length);
    return unread.toString("latin1", 0, length);
  }
}
