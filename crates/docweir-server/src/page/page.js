// Names and messages come from users, so they only ever become text nodes and attribute values.
"use strict";

const REFRESH_MS = 2000;
const URGENCY = ["parked", "halted", "unreachable", "retrying", "paused", "copying", "reconciling"];
const byId = (id) => document.getElementById(id);

function element(tag, attributes, ...children) {
  const isDrawn = tag === "svg" || tag === "polyline";
  const made = isDrawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, value));
  made.append(...children.filter((child) => child !== null && child !== undefined));
  return made;
}

function scaled(value, units) {
  if (value === null || value === undefined) return "–";
  const [size, unit] = units.findLast(([size]) => value >= size * 2) ?? units[0];
  return `${Math.round(value / size)} ${unit}`;
}

const duration = (seconds) => scaled(seconds, [[1, "s"], [60, "min"], [3600, "h"], [86400, "days"]]);
const size = (bytes) => scaled(bytes, [[1, "B"], [2 ** 10, "KiB"], [2 ** 20, "MiB"], [2 ** 30, "GiB"]]);
const number = (text) => element("td", { class: "number" }, text);
const note = (text) => element("small", {}, text);

function plot(history, describe) {
  const highest = Math.max(1, ...history);
  const points = history.map((value, index) => `${index},${25 - (24 * value) / highest}`).join(" ");
  const box = { viewBox: `0 0 ${Math.max(1, history.length - 1)} 26`, preserveAspectRatio: "none", role: "img" };
  return element("td", { title: `At most ${describe(highest)}` }, element("svg", box, element("polyline", { points })));
}

async function call(path, options = {}) {
  const token = sessionStorage.getItem("token");
  const answer = await fetch(path, { ...options, headers: token ? { authorization: `Bearer ${token}` } : {} });
  const body = await answer.json();
  if (answer.status === 401 || answer.status === 403) byId("token").hidden = false;
  if (!answer.ok) throw new Error(answer.status === 401 ? "Enter a token to see this server." : body.message);
  return body;
}

function button(label, kind, name, verb, { question, bodies = [{}] } = {}) {
  const made = element("button", { "data-verb": verb }, label);
  made.onclick = async () => {
    if (question && !confirm(question)) return;
    const path = `v1/${kind}/${encodeURIComponent(name)}/${verb}`;
    try {
      for (const body of bodies) await call(path, { method: "POST", body: JSON.stringify(body) });
      await refresh();
    } catch (error) {
      alert(error.message);
    }
  };
  return made;
}

const toggle = (kind, name, isHeld) => (isHeld ? button("Resume", kind, name, "resume") : button("Pause", kind, name, "pause"));

function tableRow(table) {
  const { table: name, state, copy } = table;
  const progress = copy && element("progress", { value: copy.done, max: Math.max(copy.total, 1) });
  const problems = [table.problem, ...table.catalog_problems].filter(Boolean).map(note);
  const changes = table.schema_changes.slice(-3).map(({ at, change }) => note(`${new Date(at).toLocaleTimeString()} ${change}`));
  const question = `Read all of ${name} from MongoDB again, and rewrite the rows that differ?`;
  return [
    state,
    element("td", {}, element("span", { class: state }, state), progress, ...problems),
    number(duration(table.lag_seconds)),
    plot(table.history, duration),
    number(duration(table.headroom_seconds)),
    number(table.rows.toLocaleString()),
    element("td", {}, `${table.columns} column${table.columns === 1 ? "" : "s"}`, ...changes),
    element("td", {}, toggle("tables", name, ["paused", "parked"].includes(state)), button("Re-copy", "tables", name, "recopy", { question })),
  ];
}

function bufferRow(buffer) {
  const { name, partitions = [] } = buffer;
  const problems = [...new Set([buffer.problem, ...partitions.map((partition) => partition.problem)])].filter(Boolean);
  const states = [
    [buffer.problem, "unreachable"],
    [partitions.some((partition) => partition.halted), "halted"],
    [buffer.paused, "paused"],
    [problems.length, "retrying"],
  ];
  const state = states.find(([holds]) => holds)?.[1] ?? "draining";
  const retry = button("Retry dead", "buffers", name, "dead/retry", {
    question: `Enqueue the dead letters of ${name} again?`,
    bodies: [{ all: true }],
  });
  const replay = button("Replay", "buffers", name, "replay", {
    question: `Apply every retained message of ${name} again? Updates such as $inc will count twice.`,
    bodies: partitions.map(({ floor, done }, partition) => ({ partition, from: floor, to: done })),
  });
  return [
    state,
    element("td", {}, element("span", { class: state }, state), ...problems.map(note)),
    number(size(buffer.backlog_bytes)),
    plot(buffer.history, size),
    number(duration(buffer.lag_seconds)),
    number(buffer.dead?.toLocaleString() ?? "–"),
    element("td", {}, buffer.guarantee ?? "–"),
    element("td", {}, buffer.dead ? retry : null, toggle("buffers", name, buffer.paused), replay),
  ];
}

function fill(id, items, nameOf, row) {
  const urgency = (state) => (URGENCY.includes(state) ? URGENCY.indexOf(state) : URGENCY.length);
  const shown = items.filter((item) => nameOf(item).toLowerCase().includes(byId("filter").value.toLowerCase()));
  const rows = shown.map((item) => [nameOf(item), ...row(item)]).sort((a, b) => urgency(a[1]) - urgency(b[1]));
  byId(id).hidden = items.length === 0;
  byId(id).tBodies[0].replaceChildren(
    ...rows.map(([name, state, ...cells]) => element("tr", { "data-name": name, "data-state": state }, element("td", {}, name), ...cells)),
  );
}

async function refresh() {
  try {
    const { sync, tables, buffers } = await call("v1/status");
    fill("tables", tables, (table) => table.table, tableRow);
    fill("buffers", buffers, (buffer) => buffer.name, bufferRow);
    const parked = tables.filter((table) => table.state === "parked").length;
    const parts = [sync && `sync ${sync.replace("_", " ")}`, `tables: ${tables.length}`, parked && `parked: ${parked}`, `buffers: ${buffers.length}`];
    byId("summary").textContent = parts.filter(Boolean).join(" · ");
    byId("notice").textContent = "";
  } catch (error) {
    byId("notice").textContent = error instanceof TypeError ? "The server does not answer. These figures are old." : error.message;
  }
}

byId("token").onchange = ({ target }) => {
  sessionStorage.setItem("token", target.value.trim());
  target.value = "";
  refresh();
};
byId("filter").oninput = refresh;
refresh();
setInterval(refresh, REFRESH_MS);
