const assert = require("node:assert/strict");
const { promisify } = require("node:util");
const mongoose = require("mongoose");
const autoIncrement = require("mongoose-sequence")(mongoose);

async function connect({ uri, callers }, collection) {
  await mongoose.connect(uri, { w: "majority", maxPoolSize: callers });
  await mongoose.connection.db.collection(collection).drop().catch(unlessMissing);
}

function unlessMissing(error) {
  if (error.codeName !== "NamespaceNotFound") throw error;
}

async function sequence(settings) {
  await connect(settings, "peer_counters");
  const schema = new mongoose.Schema({}, { autoCreate: false });
  schema.plugin(autoIncrement, { inc_field: "no", collection_name: "peer_counters" });
  const Ticket = mongoose.model("Ticket", schema, "peer_tickets");
  const Counter = mongoose.model("Counter_no");
  await Counter.init();
  const numbers = new Set();
  return {
    async call() {
      const ticket = new Ticket();
      // The plugin has no way to take a number without saving, and only the number is measured.
      ticket.save = async () => ticket;
      await promisify(ticket.setNext).call(ticket, "no");
      numbers.add(ticket.no);
    },
    async check(calls) {
      assert.equal(numbers.size, calls, "a number was given twice");
      const counters = await Counter.find().lean();
      assert.deepEqual(counters.map(({ seq }) => seq), [calls], "the stored counter is wrong");
    },
  };
}

async function locking(settings, documents) {
  await connect(settings, "peer_posts");
  const schema = new mongoose.Schema({ _id: Number, likes: Number }, { optimisticConcurrency: true });
  const Post = mongoose.model("Post", schema, "peer_posts");
  await Post.init();
  const likes = Array(documents).fill(0);
  await Post.insertMany(likes.map((_, _id) => ({ _id, likes: 0 })));
  return {
    async call(caller) {
      const id = caller % documents;
      for (;;) {
        const post = await Post.findById(id).orFail();
        post.likes += 1;
        try {
          await post.save();
          break;
        } catch (error) {
          if (!(error instanceof mongoose.Error.VersionError)) throw error;
        }
      }
      likes[id] += 1;
    },
    async check() {
      const posts = await Post.find().sort("_id").lean();
      assert.deepEqual(posts.map((post) => post.likes), likes, "an update was lost or repeated");
    },
  };
}

module.exports = {
  "mongoose-sequence": sequence,
  "mongoose-hot": (settings) => locking(settings, 1),
  "mongoose-distinct": (settings) => locking(settings, settings.callers),
};
