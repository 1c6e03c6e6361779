const assert = require("node:assert/strict");
const { promisify } = require("node:util");
const createQueue = require("mongodb-queue");
// mongodb-queue needs the callbacks and result shapes of version 3 of the driver.
const { MongoClient } = require("mongodb3");

const TEXT = "x".repeat(200);
// If a drain outruns this, its measurement ends with the backlog.
const BACKLOG_PER_SECOND = 2000;

async function open({ uri, callers }) {
  const client = await MongoClient.connect(uri, {
    useUnifiedTopology: true,
    maxPoolSize: callers,
    writeConcern: { w: "majority" },
  });
  const db = client.db();
  for (const collection of await db.collections()) {
    if (["peer_queue", "peer_target"].includes(collection.collectionName)) await collection.drop();
  }
  const queue = createQueue(db, "peer_queue", { visibility: 600 });
  const ask = (method, ...args) => promisify(queue[method]).apply(queue, args);
  await ask("createIndexes");
  return { db, ask };
}

async function add(settings) {
  const { db, ask } = await open(settings);
  return {
    call: () => ask("add", { text: TEXT }),
    async check(calls) {
      const stored = await db.collection("peer_queue").countDocuments({ "payload.text": TEXT });
      assert.equal(stored, calls, "a message was lost or repeated");
    },
  };
}

async function drain(settings) {
  const { db, ask } = await open(settings);
  const target = await db.createCollection("peer_target");
  for (let second = 0; second < settings.seconds; second++) {
    const first = second * BACKLOG_PER_SECOND;
    await ask("add", Array.from({ length: BACKLOG_PER_SECOND }, (_, n) => ({ _id: first + n, text: TEXT })));
  }
  return {
    async call() {
      const message = await ask("get");
      if (!message) return false;
      await target.insertOne(message.payload);
      await ask("ack", message.ack);
    },
    async check(calls) {
      assert.equal(await target.countDocuments({ text: TEXT }), calls, "the target is wrong");
      assert.equal(await ask("done"), calls, "an ack was lost");
      assert.equal(await ask("inFlight"), 0, "a message is still held");
    },
  };
}

module.exports = { "mongodb-queue-add": add, "mongodb-queue-drain": drain };
