// Keeps one subscription: to the user's choice, or else to the folder's newest transcript.
import { isDeepStrictEqual } from "node:util";
import { type Disposable, EventEmitter, window } from "vscode";
import { newestTranscript } from "./program";
import { type Snapshot, type Source, messageOf } from "./protocol";
import type { Server } from "./server";

const MILLISECONDS_BETWEEN_LOOKS = 15_000;

export interface Reading {
  source?: Source;
  snapshot?: Snapshot | null;
  error?: string | null;
}

export class Follower implements Disposable {
  private readonly changed = new EventEmitter<Reading>();
  private readonly timer = setInterval(() => this.look(), MILLISECONDS_BETWEEN_LOOKS);
  private readonly focus = window.onDidChangeWindowState(({ focused }) => focused && this.look());
  private choice?: Source;
  private subscriptionId?: string;
  private lastLook = Promise.resolve();

  readonly onChanged = this.changed.event;
  reading: Reading = {};

  constructor(private readonly server: Server) {
    server.onSnapshotChanged(({ subscriptionId, snapshot, error }) => {
      if (subscriptionId === this.subscriptionId) this.publish({ source: this.reading.source, snapshot, error });
    });
    server.onConnectionChanged(() => {
      this.subscriptionId = undefined;
      void this.look();
    });
  }

  /** With no source, goes back to the newest transcript. */
  follow(source?: Source): Promise<void> {
    this.choice = source;
    return this.look();
  }

  /** Looks take turns, so that a slow one cannot overwrite a later one. */
  look(): Promise<void> {
    return (this.lastLook = this.lastLook.then(async () => this.subscribe(this.choice ?? (await newestTranscript()))));
  }

  dispose(): void {
    clearInterval(this.timer);
    this.focus.dispose();
  }

  private async subscribe(source?: Source): Promise<void> {
    const previous = this.subscriptionId;
    if (previous && isDeepStrictEqual(source, this.reading.source)) return;
    this.subscriptionId = undefined;
    try {
      if (previous) await this.server.request("context/unsubscribe", { subscriptionId: previous });
      if (!source || !this.server.running) return this.publish({ source, error: this.server.failure });
      const { subscriptionId, snapshot } = await this.server.request("context/subscribe", source);
      this.subscriptionId = subscriptionId;
      this.publish({ source, snapshot });
    } catch (error) {
      this.publish({ source, error: messageOf(error) });
    }
  }

  private publish(reading: Reading): void {
    if (!isDeepStrictEqual(reading, this.reading)) this.changed.fire((this.reading = reading));
  }
}
