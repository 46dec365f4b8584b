// Clients choose the names shown here, so all text goes in as text nodes. The page's content
// security policy makes any use of innerHTML throw.

const POLL_MS = 2000;
const MAX_CONNECTIONS = 200;
const $ = (id) => document.getElementById(id);
const form = $("explain");
const field = (name) => form.elements.namedItem(name);
let listeners = [];

async function call(method, path, query = {}) {
  // Not location.href: fetch refuses a URL that holds a password.
  const url = new URL(`api/${path}`, location.origin + location.pathname);
  url.search = new URLSearchParams(query);
  const headers = { "X-Requested-With": "mqgate" };
  const response = await fetch(url, { method, headers, signal: AbortSignal.timeout(30000) });
  const body = response.status === 204 ? {} : await response.json();
  if (body.error) throw new Error(body.error);
  return body;
}

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children.filter((child) => child || child === 0));
  return made;
}
const text = (value, className = "") => value && element("span", className, value);
const badge = (value, mood) => text(value, `badge ${mood}`);
const cell = (...children) => element("td", "", ...children);
const number = (...children) => element("td", "number", ...children);
const items = (lines) => lines.map((line) => element("li", "", line));

// Touches only what has changed, so that a selection, the focus and a click outlive a refresh.
function fill(body, rows) {
  const keys = new Set(rows.map(([key]) => key));
  const old = new Map([...body.rows].map((row) => [row.dataset.key, row]));
  for (const [key, row] of old) if (!keys.has(key)) row.remove();
  rows.forEach(([key, ...cells], index) => {
    const row = old.get(key) ?? element("tr", "", ...cells);
    row.dataset.key = key;
    cells.forEach((fresh, column) => {
      if (!fresh.isEqualNode(row.cells[column])) row.cells[column].replaceWith(fresh);
    });
    if (body.rows[index] !== row) body.insertBefore(row, body.rows[index] ?? null);
  });
}

const short = (value) => Number(value.toPrecision(3));
const count = (n, noun) => `${n.toLocaleString()} ${noun}${n === 1 ? "" : "s"}`;
const clock = (time) => new Date(time * 1000).toLocaleTimeString([], { hourCycle: "h23" });

function size(bytes) {
  const step = Math.min(4, Math.floor(Math.log10(Math.max(1, short(bytes))) / 3));
  return `${short(bytes / 1000 ** step)} ${["B", "kB", "MB", "GB", "TB"][step]}`;
}

function age(seconds) {
  const units = [[86400, "d"], [3600, "h"], [60, "min"]];
  const [length, unit] = units.find(([each]) => seconds >= 2 * each) ?? [1, "s"];
  return `${Math.max(0, Math.floor(seconds / length))} ${unit}`;
}

// The chart

function draw(tag, attributes, label = "") {
  const shape = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
  shape.textContent = label;
  $("chart").append(shape);
}

function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 4, 6, 10].find((step) => step * power >= value);
}

function showTraffic(samples) {
  const rates = samples.slice(1).map((now, index) => {
    const rate = (key) => (now[key] - samples[index][key]) / (now.time - samples[index].time);
    return { time: now.time, in: rate("bytes_in"), out: rate("bytes_out"), denied: rate("denied") };
  });
  const last = rates.at(-1) ?? { time: 0, in: 0, out: 0, denied: 0 };
  $("rate-in").textContent = `${size(last.in)}/s`;
  $("rate-out").textContent = `${size(last.out)}/s`;
  $("rate-denied").textContent = `${Number(last.denied.toFixed(1))}/s`;

  const { width, height } = $("chart").getBoundingClientRect();
  const [left, right, top, bottom] = [64, width - 44, 8, height - 20];
  const minutes = Math.min(5, Math.max(1, Math.round((last.time - (rates[0]?.time ?? 0)) / 60)));
  const shown = rates.filter((rate) => rate.time >= last.time - 60 * minutes);
  const mostBytes = ceiling(Math.max(1000, ...shown.flatMap((rate) => [rate.in, rate.out])));
  const mostDenied = ceiling(Math.max(4, ...shown.map((rate) => rate.denied)));
  const x = (time) => right - ((last.time - time) / (60 * minutes)) * (right - left);
  const y = (share) => bottom - share * (bottom - top);

  $("chart").replaceChildren();
  for (const share of [0, 0.5, 1]) {
    const baseline = y(share) + 4;
    draw("line", { x1: left, x2: right, y1: y(share), y2: y(share) });
    draw("text", { x: left - 8, y: baseline, "text-anchor": "end" }, `${size(share * mostBytes)}/s`);
    draw("text", { x: right + 10, y: baseline, class: "denied" }, `${share * mostDenied}/s`);
  }
  draw("text", { x: left, y: height - 2 }, `${minutes} min ago`);
  draw("text", { x: right, y: height - 2, "text-anchor": "end" }, "now");
  const bar = Math.min(8, (right - left) / (40 * minutes));
  for (const rate of shown.filter((each) => each.denied)) {
    const tip = y(rate.denied / mostDenied);
    draw("rect", { x: x(rate.time) - bar / 2, y: tip, width: bar, height: bottom - tip, class: "denied" });
  }
  for (const series of ["out", "in"]) {
    const points = shown.map((rate) => `${x(rate.time)},${y(rate[series] / mostBytes)}`);
    draw("polyline", { points: points.join(" "), class: series });
  }
}

// The tables

function showStatus(status) {
  $("state").textContent = status.obstacles.length ? "not ready" : "ready";
  $("state").className = `badge ${status.obstacles.length ? "bad" : "good"}`;
  $("me").textContent = `${count(status.workers, "worker")} · logged in as ${status.user}`;
  showTrouble(status.obstacles.join("; "));
  listeners = status.listeners;
  fill($("listeners"), listeners.map((each) => [
    each.name,
    cell(text(each.name), text(each.protocol, "quiet"), each.mode === "observe" && badge("observing", "warn")),
    number(text(`${each.connections.toLocaleString()} open`, "quiet")),
    number(each.broker_up ? badge("broker up", "good") : badge("no answer", "bad")),
  ]));
  showReload(status.reload, status.time);
  showTraffic(status.traffic);
  fitForm();
}

function showReload(reload, now) {
  const inForce = `${count(reload.users, "user")} and ${count(reload.rules, "rule")}`;
  $("reload-state").replaceChildren(
    reload.ok ? badge("in force", "good") : badge("reload failed", "bad"),
    ` ${reload.ok ? "" : "Keeping "}${inForce}, loaded ${age(now - reload.loaded_at)} ago.`,
  );
  const sources = reload.sources
    .filter((each) => each.failing || each.expired)
    .map((each) => `${each.name}: ${each.expired ? "its copy has expired" : "cannot be fetched"}`);
  $("reload-errors").replaceChildren(...items([...reload.errors, ...sources]));
}

function showConnections({ total, connections }, now) {
  const part = total > connections.length ? `the newest ${connections.length} of ` : "";
  $("shown").textContent = part + total.toLocaleString();
  fill($("connections"), connections.map((each) => [
    each.id,
    cell(
      text(each.user, "name") || text("logging in", "quiet"),
      each.account && each.account !== each.user && text(`as ${each.account}`, "quiet"),
      each.old_password && badge("old password", "warn"),
    ),
    cell(text(each.peer, "whole")),
    cell(text(each.listener, "name"), text(each.vhost, "quiet")),
    cell(text(each.client_name), text(each.client_version, "quiet"), text(each.client_id, "quiet")),
    cell(
      ...each.consuming.slice(0, 5).map((name) => text(name, "resource")),
      each.consuming.length > 5 && text(`and ${each.consuming.length - 5} more`, "quiet"),
    ),
    number(age(now - each.since)),
    number(size(each.bytes_in)),
    number(size(each.bytes_out)),
    number(element("button", "", "Close")),
  ]));
}

function showDenials({ denials }) {
  fill($("denials"), denials.map((each, index) => [
    String(index),
    cell(text(clock(each.time), "quiet whole")),
    cell(text(each.user, "name")),
    cell(text(each.peer, "whole")),
    cell(
      text([each.action ?? (each.event === "login_failed" ? "log in" : "connect"), each.kind].join(" ").trim()),
      text(each.resource, "resource"),
      each.routing_key && text(`key ${each.routing_key}`, "quiet"),
      each.vhost && each.vhost !== "/" && text(`in ${each.vhost}`, "quiet"),
      each.event === "revoked" && badge("revoked", "warn"),
      each.enforced === false && badge("let through", "warn"),
    ),
    cell(ruleName(each.rule) ?? text(each.reason ?? "no rule allows it", "quiet")),
    number(each.count.toLocaleString()),
  ]));
}

const withoutFolders = (line) => line.replace(/^(the \w+ at )?\/[^:]*\//, "$1");

function ruleName(label) {
  return label && Object.assign(text(withoutFolders(label)), { title: label });
}

function showTrouble(message) {
  $("trouble").textContent = message;
  $("trouble").hidden = !message;
}

// The form

function offer(select, choices) {
  if (choices.join() === [...select.options].map((option) => option.value).join()) return;
  const chosen = select.value;
  select.replaceChildren(...choices.map((name) => new Option(name, name, false, name === chosen)));
}

function fitForm() {
  offer(field("listener"), listeners.map((each) => each.name));
  const { kinds, has_vhosts: hasVhosts } = listeners[field("listener").selectedIndex];
  offer(field("kind"), Object.keys(kinds));
  offer(field("action"), [...kinds[field("kind").value], "connect"]);
  const connect = field("action").value === "connect";
  field("kind").disabled = connect;
  field("name").disabled = connect || field("kind").value === "cluster";
  field("vhost").disabled = !hasVhosts;
  field("routing_key").disabled = connect || field("kind").value !== "exchange";
}

async function explain(event) {
  event.preventDefault();
  const given = [...new FormData(form)].filter(([name, value]) => value || name === "name");
  try {
    const answer = await call("GET", "explain", given);
    $("answer").replaceChildren(
      answer.allowed ? badge("allowed", "good") : badge("denied", "bad"),
      answer.reason,
      ...(answer.rule ? [": ", ruleName(answer.rule)] : []),
      element("ul", "quiet", ...items(answer.notes.map(withoutFolders))),
    );
  } catch (error) {
    $("answer").replaceChildren(text(error.message, "bad"));
  }
}

// Keeping up

let asked = 0;
async function refresh() {
  const turn = ++asked;
  try {
    // Alone first, so that a withdrawn password is one failed login and one prompt.
    const status = await call("GET", "status");
    const [connections, denials] = await Promise.all([
      call("GET", "connections", { limit: MAX_CONNECTIONS, search: $("search").value }),
      call("GET", "denials"),
    ]);
    if (turn !== asked) return;
    showStatus(status);
    showConnections(connections, status.time);
    showDenials(denials);
    document.body.classList.remove("stale");
  } catch (error) {
    showTrouble(`What you see is out of date: ${error.message}`);
    document.body.classList.add("stale");
  }
}

async function act(button, method, path) {
  button.disabled = true;
  try {
    await call(method, path);
    await refresh();
  } catch (error) {
    showTrouble(error.message);
  }
  button.disabled = false;
}

$("connections").addEventListener("click", ({ target }) => {
  if (target.matches("button")) act(target, "DELETE", `connections/${target.closest("tr").dataset.key}`);
});
$("reload").addEventListener("click", ({ target }) => act(target, "POST", "reload"));
let typing;
$("search").addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(refresh, 200);
});
form.addEventListener("change", fitForm);
form.addEventListener("submit", explain);

for (;;) {
  if (!document.hidden) await refresh();
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}
