import { Opening } from "./opening.js";

// The usage is in a stream's first and last events. Several may repeat the tools, and the last the whole reply.
const HEAD_BYTES = 1024 * 1024;
const TAIL_BYTES = 2 * 1024 * 1024;

/** A provider's response on its way to the caller, with a bounded copy of its body. */
export class Reply {
  readonly #response: Response;
  readonly #reader: ReadableStreamDefaultReader<Uint8Array>;
  readonly #copy = new HeadAndTail();
  readonly #held: Uint8Array[] = [];

  constructor(response: Response, body: ReadableStream<Uint8Array>) {
    this.#response = response;
    this.#reader = body.getReader();
  }

  /** What has been read so far. */
  get seen(): { status: number; body: string } {
    return { status: this.#response.status, body: this.#copy.text() };
  }

  /** Reads all of an error, or a success up to its first content. True if the server should see it first. */
  async hold(): Promise<boolean> {
    const opening = new Opening();
    try {
      while (!this.#response.ok || !opening.isOver) {
        const chunk = await this.#read();
        if (!chunk) return true;
        this.#held.push(chunk);
        if (!opening.isOver) opening.add(chunk);
      }
    } catch {
      // The next read fails alike, so the caller meets the failure in the body, as it would without ullage.
    }
    return opening.hasError;
  }

  /** Hangs up on a response that the caller will not get. */
  discard(): void {
    this.#reader.cancel().catch(() => {});
  }

  /** The response for the caller. `onEnd` runs once, when its body ends, fails or is cancelled. */
  release(onEnd: () => void = () => {}): Response {
    let hasEnded = false;
    const end = () => {
      if (!hasEnded) onEnd();
      hasEnded = true;
    };
    // An abort ends the body even if the caller never reads again.
    this.#reader.closed.catch(end);
    const source = {
      pull: async (controller: ReadableStreamDefaultController<Uint8Array>) => {
        const chunk = this.#held.shift() ?? (await this.#read());
        if (chunk) return controller.enqueue(chunk);
        end();
        controller.close();
      },
      cancel: (reason: unknown) => {
        end();
        return this.#reader.cancel(reason);
      },
    };
    const { status, statusText, headers, url, redirected } = this.#response;
    const response = new Response(new ReadableStream(source, { highWaterMark: 0 }), { status, statusText, headers });
    return Object.defineProperties(response, { url: { value: url }, redirected: { value: redirected } });
  }

  async #read(): Promise<Uint8Array | undefined> {
    const { value } = await this.#reader.read();
    if (value) this.#copy.add(value);
    return value;
  }
}

/** The first and the last bytes of a body. */
class HeadAndTail {
  readonly #head: Uint8Array[] = [];
  readonly #tail: Uint8Array[] = [];
  #headBytes = 0;
  #tailBytes = 0;
  #hasGap = false;

  add(chunk: Uint8Array): void {
    if (this.#headBytes < HEAD_BYTES) {
      this.#head.push(chunk);
      this.#headBytes += chunk.length;
      return;
    }
    this.#tail.push(chunk);
    this.#tailBytes += chunk.length;
    while (this.#tailBytes - this.#tail[0]!.length >= TAIL_BYTES) {
      this.#tailBytes -= this.#tail.shift()!.length;
      this.#hasGap = true;
    }
  }

  text(): string {
    const gap = Buffer.from(this.#hasGap ? "\n\n" : "");
    return Buffer.concat([...this.#head, gap, ...this.#tail]).toString();
  }
}
