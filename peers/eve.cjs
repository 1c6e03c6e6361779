const assert = require("node:assert/strict");
const http = require("node:http");
const path = require("node:path");
const { json } = require("node:stream/consumers");
const { mongo } = require("mongoose");
const { startServer } = require("./scratch.cjs");

async function distinct({ uri, callers }) {
  const db = (await mongo.MongoClient.connect(uri)).db();
  const stored = db.collection("peer_eve_posts");
  await stored.deleteMany({});
  const python = path.join(process.env.PEERS_VENV, "bin/python");
  const args = [path.join(__dirname, "eve_server.py"), uri, db.databaseName, String(callers)];
  const [, port] = await startServer(python, args, /listening on port (\d+)\n/);

  const agent = new http.Agent({ keepAlive: true });
  async function send(method, path, body, conditions) {
    const headers = { "Content-Type": "application/json", ...conditions };
    const response = await new Promise((resolve, reject) => {
      const request = http.request({ agent, host: "127.0.0.1", port, method, path, headers }, resolve);
      request.on("error", reject).end(body && JSON.stringify(body));
    });
    assert.ok(response.statusCode < 300, `${method} ${path} answered ${response.statusCode}`);
    return json(response);
  }

  const likes = Array(callers).fill(0);
  const posts = await Promise.all(likes.map((_, caller) => send("POST", "/posts", { caller, likes: 0 })));
  return {
    async call(caller) {
      const url = `/posts/${posts[caller]._id}`;
      const post = await send("GET", url);
      await send("PATCH", url, { likes: post.likes + 1 }, { "If-Match": post._etag });
      likes[caller] += 1;
    },
    async check() {
      const found = await stored.find().sort({ caller: 1 }).toArray();
      assert.deepEqual(found.map((post) => post.likes), likes, "an update was lost or repeated");
    },
  };
}

module.exports = { "eve-distinct": distinct };
