const HOLD_MS = 300;
// A stream that fails at once has no more than this: created, in progress, the error, and failed.
const OPENING_EVENTS = 4;
// The usage is in a stream's first and last events. Several may repeat the tools, and the last the whole reply.
const HEAD_BYTES = 1024 * 1024;
const TAIL_BYTES = 2 * 1024 * 1024;

/** A provider's response on its way to the caller, with a bounded copy of its body. */
export class Reply {
  readonly #response: Response;
  readonly #reader: ReadableStreamDefaultReader<Uint8Array>;
  readonly #copy = new HeadAndTail();
  readonly #held: Uint8Array[] = [];
  /** A read that was still waiting when the hold ended. */
  #lateRead?: Promise<Uint8Array | undefined>;

  constructor(response: Response, body: ReadableStream<Uint8Array>) {
    this.#response = response;
    this.#reader = body.getReader();
  }

  /** What has been read so far. */
  get seen(): { status: number; body: string } {
    return { status: this.#response.status, body: this.#copy.text() };
  }

  /** Reads all of an error, or the opening of a success, while a retry can still be hidden. True if that was all. */
  async hold(): Promise<boolean> {
    const { ok } = this.#response;
    let timer: NodeJS.Timeout | undefined;
    const late = new Promise<"late">((resolve) => (timer = ok ? setTimeout(resolve, HOLD_MS, "late") : undefined));
    try {
      while (!ok || this.#isOpening()) {
        const read = this.#read();
        // A failed read is left for the caller to meet in the body, as it would without ullage.
        const chunk = await Promise.race([read, late]).catch(() => "late" as const);
        if (chunk === undefined) return true;
        if (chunk === "late") {
          this.#lateRead = read;
          break;
        }
        this.#held.push(chunk);
      }
      return false;
    } finally {
      clearTimeout(timer);
    }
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
        const chunk = this.#held.shift() ?? (await this.#nextRead());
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

  #isOpening(): boolean {
    return this.#copy.isInHead && (this.#copy.text().match(/^data:/gm)?.length ?? 0) <= OPENING_EVENTS;
  }

  #nextRead(): Promise<Uint8Array | undefined> {
    const read = this.#lateRead ?? this.#read();
    this.#lateRead = undefined;
    return read;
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

  get isInHead(): boolean {
    return this.#headBytes < HEAD_BYTES;
  }

  add(chunk: Uint8Array): void {
    if (this.isInHead) {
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
