import { type ExtensionContext, commands, workspace } from "vscode";
import { chooseSource } from "./chooseSource";
import { Follower } from "./follower";
import { createGauge } from "./gauge";
import { ReportPanel } from "./reportPanel";
import { Server } from "./server";

let server: Server;

export function activate(context: ExtensionContext): void {
  server = new Server();
  const follower = new Follower(server);
  const report = new ReportPanel(server, follower);
  context.subscriptions.push(
    follower,
    report,
    createGauge(follower),
    commands.registerCommand("ullage.showReport", () => report.show(false)),
    commands.registerCommand("ullage.showFullReport", () => report.show(true)),
    commands.registerCommand("ullage.chooseSource", () => chooseSource(server, follower)),
    commands.registerCommand("ullage.restart", () => server.restart()),
    workspace.onDidChangeConfiguration((change) => change.affectsConfiguration("ullage.path") && server.restart()),
  );
  void server.restart();
}

export function deactivate(): Promise<void> {
  return server.stop();
}
