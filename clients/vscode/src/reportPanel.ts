// The text of `ullage report` in a panel, kept current while it is visible.
import { type Disposable, ViewColumn, type WebviewPanel, window } from "vscode";
import type { Follower } from "./follower";
import { COLUMNS, page } from "./page";
import { renderReport } from "./program";
import { messageOf } from "./protocol";
import type { Server } from "./server";

const NOTHING_TO_SHOW = 'No transcript for this folder. Run "Ullage: Choose What to Follow".';

export class ReportPanel implements Disposable {
  private panel?: WebviewPanel;
  private full = false;
  private stale = false;
  private drawing = false;

  constructor(
    private readonly server: Server,
    private readonly follower: Follower,
  ) {
    follower.onChanged(() => this.refresh());
  }

  async show(full: boolean): Promise<void> {
    this.full = full;
    this.panel ??= this.open();
    this.panel.title = full ? "Full Context Report" : "Context Report";
    this.panel.reveal(undefined, true);
    await this.follower.look();
    await this.refresh();
  }

  dispose(): void {
    this.panel?.dispose();
  }

  private open(): WebviewPanel {
    const place = { viewColumn: ViewColumn.Beside, preserveFocus: true };
    const options = { enableFindWidget: true, localResourceRoots: [] };
    const panel = window.createWebviewPanel("ullage.report", "", place, options);
    panel.webview.html = page("Reading…");
    panel.onDidChangeViewState(() => this.draw());
    panel.onDidDispose(() => (this.panel = undefined));
    return panel;
  }

  private refresh(): Promise<void> {
    this.stale = true;
    return this.draw();
  }

  /** One report at a time, however fast the transcript grows. */
  private async draw(): Promise<void> {
    if (this.drawing) return;
    this.drawing = true;
    while (this.stale && this.panel?.visible) {
      this.stale = false;
      const text = await this.read().catch(messageOf);
      if (this.panel) this.panel.webview.html = page(text);
    }
    this.drawing = false;
  }

  private async read(): Promise<string> {
    const { source, error } = this.follower.reading;
    if (!source) return error ?? NOTHING_TO_SHOW;
    return renderReport(await this.server.request("context/report", source), COLUMNS, this.full);
  }
}
