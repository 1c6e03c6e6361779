// Lets a test drive the status page in Chromium, one line of JSON at a time.

const readline = require("node:readline");
const { chromium } = require("playwright-core");

// Returns a list that grows as the page misbehaves.
async function watch(page, origin) {
  const problems = [];
  page.on("pageerror", (error) => problems.push(`page error: ${error.message}`));
  page.on("dialog", (dialog) => {
    if (dialog.type() !== "confirm") problems.push(`${dialog.type()}: ${dialog.message()}`);
    // Accepting fails only if the page has closed meanwhile.
    dialog.accept().catch(() => {});
  });
  await page.context().route(
    (url) => url.origin !== origin,
    (route) => {
      problems.push(`request to another origin: ${route.request().url()}`);
      return route.abort();
    },
  );
  return problems;
}

async function drive(page, url, screenshotPath, token) {
  const problems = await watch(page, new URL(url).origin);
  const commands = new Map([
    ["click", (selector) => page.click(selector).then(() => true)],
    ["wait", (selector) => page.waitForSelector(selector).then(() => true)],
    ["text", (selector) => page.locator(selector).allTextContents()],
    ["screenshot", () => page.screenshot({ path: screenshotPath }).then(() => true)],
    ["problems", () => problems],
  ]);

  await page.goto(url);
  if (token !== undefined) {
    await page.fill("#token", token);
    await page.press("#token", "Enter");
  }
  await page.waitForSelector("#tables tbody tr").catch((error) => {
    throw new Error([error.message, ...problems].join("\n"));
  });

  for await (const line of readline.createInterface({ input: process.stdin })) {
    try {
      const [[name, argument]] = Object.entries(JSON.parse(line));
      if (!commands.has(name)) throw new Error(`unknown command: ${name}`);
      console.log(JSON.stringify(await commands.get(name)(argument)));
    } catch (error) {
      console.log(JSON.stringify({ error: error.message }));
    }
  }
}

async function main(url, screenshotPath, token) {
  const browser = await chromium.launch({
    executablePath: process.env.CHROMIUM,
    args: ["--disable-gpu", "--disable-quic", "--disable-background-networking"],
  });
  try {
    const page = await browser.newPage({ viewport: { width: 1280, height: 560 } });
    await drive(page, url, screenshotPath, token);
  } finally {
    await browser.close();
  }
}

main(...process.argv.slice(2)).catch((error) => {
  console.error(error);
  process.exit(1);
});
