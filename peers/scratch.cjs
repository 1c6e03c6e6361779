// Servers and folders that last for one run.

const { spawn } = require("node:child_process");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");

const START_TIMEOUT_MS = 60_000;
const undo = [];

function temporaryFolder() {
  const folder = fs.mkdtempSync(path.join(os.tmpdir(), "docweir-peer-"));
  undo.push(() => fs.rmSync(folder, { recursive: true, force: true }));
  return folder;
}

// Resolves to the match, once the server's standard error matches `ready`.
function startServer(program, args, ready, options = {}) {
  const server = spawn(program, args, { stdio: ["ignore", "ignore", "pipe"], ...options });
  const closed = new Promise((resolve) => server.on("close", resolve));
  undo.push(() => {
    // On SIGTERM, PostgreSQL would wait for its clients to leave.
    server.kill("SIGINT");
    return closed;
  });
  return new Promise((resolve, reject) => {
    let log = "";
    const fail = () => reject(new Error(`${program} did not start:\n${log}`));
    const read = (text) => {
      const match = (log += text).match(ready);
      if (!match) return;
      server.stderr.off("data", read).resume();
      resolve(match);
    };
    server.stderr.on("data", read);
    server.on("error", reject);
    closed.then(fail);
    setTimeout(fail, START_TIMEOUT_MS).unref();
  });
}

async function cleanUp() {
  while (undo.length > 0) await undo.pop()();
}

module.exports = { cleanUp, startServer, temporaryFolder };
