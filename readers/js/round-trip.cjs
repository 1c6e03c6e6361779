// Edits one field as a web application would, so every other value passes through JSON.parse.

async function expectOk(method, url, options) {
  const response = await fetch(url, { method, ...options });
  if (response.status !== 200) {
    throw new Error(`${method} answered ${response.status}: ${await response.text()}`);
  }
  return response;
}

async function main(url, field) {
  const response = await expectOk("GET", url);
  const etag = response.headers.get("ETag");
  if (etag === null) throw new Error("GET answered without an ETag");
  const document = await response.json();
  document[field] = "edited";
  const headers = { "Content-Type": "application/json", "If-Match": etag };
  await (await expectOk("PUT", url, { headers, body: JSON.stringify(document) })).text();
}

main(...process.argv.slice(2)).catch((error) => {
  console.error(error);
  process.exit(1);
});
