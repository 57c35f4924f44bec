// Runs `tgc lsp` for .tg files, and starts it anew when the setting `tg.command` changes.

const path = require("path");
const vscode = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

function command() {
  const name = vscode.workspace.getConfiguration("tg").get("command");
  const folder = vscode.workspace.workspaceFolders?.[0];
  return folder && path.basename(name) !== name ? path.resolve(folder.uri.fsPath, name) : name;
}

async function start(watcher) {
  const documentSelector = ["file", "untitled"].map((scheme) => ({ scheme, language: "tg" }));
  const server = { command: command(), args: ["lsp"] };
  client = new LanguageClient("tg", "tg", server, { documentSelector, synchronize: { fileEvents: watcher } });
  try {
    await client.start();
  } catch {
    vscode.window.showErrorMessage(
      `Cannot run \`${server.command} lsp\`. Install tgc with its \`lsp\` extra, and set \`tg.command\` to its path.`,
    );
  }
}

async function deactivate() {
  if (client?.isRunning()) {
    await client.stop();
  }
}

async function activate(context) {
  const watcher = vscode.workspace.createFileSystemWatcher("**/*.tg");
  const listener = vscode.workspace.onDidChangeConfiguration(async (change) => {
    if (change.affectsConfiguration("tg.command")) {
      await deactivate();
      await start(watcher);
    }
  });
  context.subscriptions.push(watcher, listener);
  await start(watcher);
}

module.exports = { activate, deactivate };
