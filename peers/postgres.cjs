const assert = require("node:assert/strict");
const { execFileSync, spawnSync } = require("node:child_process");
const fs = require("node:fs");
const path = require("node:path");
const { Client } = require("pg");
const { startServer, temporaryFolder } = require("./scratch.cjs");

const NOBODY = 65534;
// This only names the socket, which is in a private folder.
const PORT = 5432;

// The unprivileged user may be unable to reach root's tools, and they do not work if moved.
function findPrograms(options) {
  const debian = "/usr/lib/postgresql";
  const versions = fs.existsSync(debian) ? fs.readdirSync(debian).sort((a, b) => b - a) : [];
  const folders = [path.join(process.env.PEERS_POSTGRES, "bin"), ...versions.map((v) => path.join(debian, v, "bin"))];
  const found = folders.find((folder) => spawnSync(path.join(folder, "postgres"), ["-V"], options).status === 0);
  if (found) return found;
  throw new Error(`cannot run PostgreSQL in ${folders[0]}; as root, set DOCWEIR_TOOLS to a folder that all can read`);
}

// Resolves to a connection for each caller.
async function start(callers) {
  const folder = temporaryFolder();
  const options = { cwd: folder };
  // PostgreSQL refuses to run as root.
  if (process.getuid() === 0) {
    fs.chownSync(folder, NOBODY, NOBODY);
    Object.assign(options, { uid: NOBODY, gid: NOBODY });
  }
  const programs = findPrograms(options);
  const data = path.join(folder, "data");
  const initdb = ["-D", data, "--username=peer", "--auth=trust", "--no-locale"];
  execFileSync(path.join(programs, "initdb"), initdb, { ...options, stdio: "pipe" });
  const settings = {
    listen_addresses: "",
    unix_socket_directories: folder,
    port: PORT,
    max_connections: callers + 10,
    fsync: "on",
    synchronous_commit: "on",
  };
  const args = ["-D", data, ...Object.entries(settings).map(([key, value]) => `--${key}=${value}`)];
  await startServer(path.join(programs, "postgres"), args, /ready to accept connections/, options);
  const connect = async () => {
    const client = new Client({ host: folder, port: PORT, user: "peer", database: "postgres", ssl: false });
    await client.connect();
    return client;
  };
  return Promise.all(Array.from({ length: callers }, connect));
}

async function row(client, query) {
  const { rows } = await client.query({ ...query, rowMode: "array" });
  return rows[0].map(Number);
}

// PostgreSQL logs a sequence 32 numbers ahead, so most of these calls wait for no disk write.
async function nextval({ callers }) {
  const clients = await start(callers);
  await clients[0].query("CREATE SEQUENCE numbers");
  const numbers = new Set();
  return {
    async call(caller) {
      const [number] = await row(clients[caller], { name: "next", text: "SELECT nextval('numbers')" });
      numbers.add(number);
    },
    async check(calls) {
      assert.equal(numbers.size, calls, "a number was given twice");
      const stored = await row(clients[0], { text: "SELECT last_value FROM numbers" });
      assert.deepEqual(stored, [calls], "the stored counter is wrong");
    },
  };
}

async function counterRow({ callers }) {
  const clients = await start(callers);
  await clients[0].query(`
    CREATE TABLE counter (id int PRIMARY KEY, last bigint NOT NULL);
    CREATE TABLE invoices (no bigint PRIMARY KEY, caller int NOT NULL);
    INSERT INTO counter VALUES (1, 0)`);
  // One statement is one transaction, and holds the counter's lock across no round trip.
  const text = `
    WITH taken AS (UPDATE counter SET last = last + 1 WHERE id = 1 RETURNING last)
    INSERT INTO invoices SELECT last, $1 FROM taken RETURNING no`;
  return {
    call: (caller) => row(clients[caller], { name: "insert", text, values: [caller] }),
    async check(calls) {
      const text = "SELECT min(no), max(no), count(*), (SELECT last FROM counter) FROM invoices";
      assert.deepEqual(await row(clients[0], { text }), [1, calls, calls, calls], "the numbers have a gap");
    },
  };
}

module.exports = { "postgres-nextval": nextval, "postgres-counter-row": counterRow };
