// Asks what the gauge should follow.
import { type QuickPickItem, window, workspace } from "vscode";
import type { Follower } from "./follower";
import { literal } from "./labels";
import type { Source } from "./protocol";
import type { Server } from "./server";

type Choice = QuickPickItem & { source?: Source };

const NEWEST: Choice = { label: "Newest transcript", description: "for this folder" };
const BROWSE: Choice = { label: "Another file…" };

export async function chooseSource(server: Server, follower: Follower): Promise<void> {
  const choices = storedSessions(server).then((sessions) => [NEWEST, ...activeFile(), BROWSE, ...sessions]);
  const choice = await window.showQuickPick(choices, { placeHolder: "What to follow", matchOnDescription: true });
  if (choice === BROWSE) {
    const [file] = (await window.showOpenDialog({ openLabel: "Follow" })) ?? [];
    if (file) await follower.follow({ path: file.fsPath });
  } else if (choice) {
    await follower.follow(choice.source);
  }
}

function activeFile(): Choice[] {
  const uri = window.activeTextEditor?.document.uri;
  if (uri?.scheme !== "file") return [];
  return [{ label: "Active file", description: literal(workspace.asRelativePath(uri)), source: { path: uri.fsPath } }];
}

async function storedSessions(server: Server): Promise<Choice[]> {
  if (!server.running) return [];
  const { sessions } = await server.request("session/list", {});
  return sessions.map(({ sessionId, updatedAt }) => ({
    label: sessionId,
    description: `session, changed ${new Date(updatedAt).toLocaleString()}`,
    source: { sessionId },
  }));
}
