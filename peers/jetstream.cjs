const assert = require("node:assert/strict");
const fs = require("node:fs");
const path = require("node:path");
const { jetstreamManager } = require("@nats-io/jetstream");
const { connect } = require("@nats-io/transport-node");
const { startServer, temporaryFolder } = require("./scratch.cjs");

const MESSAGE = Buffer.alloc(200, "x");

async function publish() {
  const folder = temporaryFolder();
  const config = path.join(folder, "nats.conf");
  const jetstream = { store_dir: folder, sync_interval: "always" };
  // Port -1 asks for any free port.
  fs.writeFileSync(config, JSON.stringify({ host: "127.0.0.1", port: -1, jetstream }, null, 2));
  const program = path.join(process.env.PEERS_NATS, "nats-server");
  const [, address] = await startServer(program, ["-c", config], /client connections on (\S+)[^]*Server is ready/);
  const manager = await jetstreamManager(await connect({ servers: address, reconnect: false }));
  await manager.streams.add({ name: "events", subjects: ["events"], storage: "file" });
  const client = manager.jetstream();
  return {
    call: () => client.publish("events", MESSAGE),
    async check(calls) {
      const { state } = await manager.streams.info("events");
      assert.equal(state.messages, calls, "a message was lost or repeated");
      const last = await manager.streams.getMessage("events", { seq: calls });
      assert.ok(MESSAGE.equals(last.data), "the last message is wrong");
    },
  };
}

module.exports = { "jetstream-publish": publish };
