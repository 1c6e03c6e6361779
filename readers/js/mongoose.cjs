// An application that numbers and versions its documents with mongoose.

const mongoose = require("mongoose");
const autoIncrement = require("mongoose-sequence")(mongoose);

const CALLERS = 8;

function defineModels() {
  const ticket = new mongoose.Schema({});
  ticket.plugin(autoIncrement, { id: "tickets", inc_field: "no" });
  const regional = new mongoose.Schema({ zone: String });
  regional.plugin(autoIncrement, { id: "regional", inc_field: "no", reference_fields: ["zone"] });
  const post = new mongoose.Schema({ likes: Number }, { optimisticConcurrency: true });
  return {
    Ticket: mongoose.model("Ticket", ticket, "tickets"),
    Regional: mongoose.model("Regional", regional, "regional"),
    Post: mongoose.model("Post", post, "posts"),
  };
}

async function like(Post, id) {
  for (;;) {
    const post = await Post.findById(id).orFail();
    post.likes = (post.likes ?? 0) + 1;
    try {
      return await post.save();
    } catch (error) {
      if (!(error instanceof mongoose.Error.VersionError)) throw error;
    }
  }
}

async function main(uri, count, postId) {
  if (!/^\d+$/.test(count)) throw new Error(`COUNT must be a whole number, not ${count}`);
  await mongoose.connect(uri);
  const { Ticket, Regional, Post } = defineModels();
  // The plugin's own models are among these, with the unique index that its counters rely on.
  await Promise.all(Object.values(mongoose.models).map((model) => model.init()));
  console.log("ready");

  let left = Number(count);
  const caller = async () => {
    while (left-- > 0) {
      await new Ticket().save();
      await new Regional({ zone: "eu" }).save();
      await like(Post, postId);
    }
  };
  await Promise.all(Array.from({ length: CALLERS }, caller));
  await mongoose.disconnect();
}

main(...process.argv.slice(2)).catch((error) => {
  console.error(error);
  process.exit(1);
});
