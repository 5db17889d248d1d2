/** A JSON-RPC error. Its message never quotes a conversation. */
export class UllageError extends Error {
  override name = "UllageError";
  /** Names an application error, such as `notFound`, `cannotFit` or `tripwire`. */
  readonly kind: string | undefined;

  constructor(
    message: string,
    readonly code: number,
    readonly data: Record<string, unknown> = {},
  ) {
    super(message);
    this.kind = typeof data.kind === "string" ? data.kind : undefined;
  }
}

/** The server did not start or has gone, or the client is closed. A write in flight may have been stored. */
export class Disconnected extends UllageError {
  override name = "Disconnected";

  constructor(message: string) {
    super(message, -32099);
  }
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
