"use strict";
// Draws the list of runs from the JSON in the page. Every name is set as text, never as markup.

const PAGE = 50;
const MOST_BARS = 200;
const MOST_OPTIONS = 1000;
const NOT_PASSED = "not passed";

const byId = (id) => document.getElementById(id);
const filters = byId("filters");
const fields = filters.elements;
const opened = new Set();
let entries = [];
let shown = PAGE;

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

function showMs(ms) {
  const units = [["d", 864e5, 2], ["h", 36e5, 2], ["min", 6e4, 2], ["s", 1e3, 1], ["ms", 1, 0]];
  const [unit, size] = units.find(([, size, least]) => Math.abs(ms) >= size * least);
  return `${Number((ms / size).toPrecision(3))} ${unit}`;
}

// The filters

function offer(select, values) {
  const chosen = select.value;
  const options = [...new Set(values)].slice(0, MOST_OPTIONS);
  if (chosen && !options.includes(chosen)) options.push(chosen);
  const wanted = ["", ...options];
  if (wanted.length === select.length && wanted.every((value, place) => value === select[place].value)) return;
  select.replaceChildren(...wanted.map((value) => new Option(value || "All", value)));
  select.value = chosen;
}

function offerFilters() {
  const manifest = fields.manifest.value;
  const branches = new Set(entries.flatMap((entry) => (!manifest || entry.manifest === manifest ? entry.short : [])));
  for (const entry of entries) {
    if (!manifest || entry.manifest === manifest) for (const [label] of entry.rows) branches.add(label);
  }
  offer(fields.state, [NOT_PASSED, ...entries.map((entry) => entry.state)]);
  offer(fields.manifest, entries.map((entry) => entry.manifest).sort());
  offer(fields.branch, branches);
}

function matching() {
  const { state, manifest, branch, order, search } = Object.fromEntries(new FormData(filters));
  const words = search.trim().toLowerCase();
  const found = entries.filter(
    (it) =>
      (!state || state === it.state || (state === NOT_PASSED && it.status !== "pass")) &&
      (!manifest || manifest === it.manifest) &&
      (!branch || it.rows.some(([label]) => label === branch)) &&
      (!words || [it.run, it.trace, it.source, it.reason, it.summary].join(" ").toLowerCase().includes(words)),
  );
  if (order) return found.sort((a, b) => (b[order] > a[order]) - (b[order] < a[order]));
  // The runs in which the chosen branch fell short come first.
  return branch ? found.sort((a, b) => b.short.includes(branch) - a.short.includes(branch)) : found;
}

function choose(values) {
  for (const name of ["state", "manifest", "branch"]) {
    fields[name].replaceChildren(new Option("", values[name] ?? ""));
  }
  fields.search.value = "";
  filter();
}

function filter() {
  shown = PAGE;
  offerFilters();
  drawList();
}

// The runs

function drawList() {
  const found = matching();
  const total = entries.length.toLocaleString("en");
  byId("count").textContent = found.length < entries.length ? `${found.length.toLocaleString("en")} of ${total}` : total;
  // A run that is open stays in the list when newer ones push it off the page.
  const runs = found.filter((entry, place) => place < shown || opened.has(entry.key)).map(drawRun);
  byId("list").replaceChildren(...runs);
  if (!runs.length && entries.length) byId("list").append(element("p", "empty", "No run fits these filters."));
  byId("more").hidden = runs.length === found.length;
}

function drawRun(entry) {
  const lost = element("small", "", `${showMs(entry.excess)} serial`);
  const summary = element(
    "summary",
    "",
    element(
      "span",
      "verdict",
      element("span", `badge ${entry.status}`, entry.state),
      entry.reason && element("span", "reason", entry.reason),
      entry.corrected && element("span", "reason", "corrected"),
    ),
    element(
      "span",
      "about",
      element("span", "names", element("b", "", entry.manifest), " ", entry.run || (entry.trace && `…${entry.trace.slice(-12)}`), " ", entry.source),
      element("span", "sentence", entry.summary),
    ),
    element("span", "took", entry.ms > 0 && showMs(entry.ms), entry.excess > 0.05 * entry.ms && lost),
  );
  const run = element("details", "run", summary);
  run.dataset.key = entry.key;
  const fill = () => run.children.length === 1 && run.append(drawDetails(entry));
  run.open = opened.has(entry.key);
  if (run.open) fill();
  summary.addEventListener("click", fill);
  run.addEventListener("toggle", () => (run.open ? opened.add(entry.key) : opened.delete(entry.key)));
  return run;
}

function drawDetails(entry) {
  const facts = { Run: entry.run, Trace: entry.trace, Span: entry.span, Began: entry.began, File: entry.source };
  const pairs = Object.entries(facts).filter(([, value]) => value);
  return element(
    "div",
    "details",
    entry.rows.length > 0 && drawWaterfall(entry),
    entry.findings.length > 0 && element("ul", "findings", ...entry.findings.slice(0, MOST_BARS).map((it) => element("li", "", it))),
    element("dl", "facts", ...pairs.map(([name, value]) => element("div", "", element("dt", "", name), element("dd", "", value)))),
  );
}

function drawWaterfall(entry) {
  const length = entry.rows.reduce((most, [, , , start, end]) => Math.max(most, start, end), entry.ms * 1000) || 1;
  const ticks = [0, 0.25, 0.5, 0.75, 1].map((share) => element("span", "", share ? showMs((share * length) / 1000) : "0"));
  const axis = element("tr", "", element("td", ""), element("td", "plot", element("div", "axis", ...ticks)), element("td", ""));
  axis.ariaHidden = "true";
  const table = element("table", "waterfall", axis);
  table.ariaLabel = "Waterfall";
  // Of very many rows, those that went wrong come first.
  const isFine = ([, kind]) => kind === "covered" || kind === "unowed";
  const rows = entry.rows.length > MOST_BARS ? [...entry.rows].sort((a, b) => isFine(a) - isFine(b)) : entry.rows;
  const more = element("button", "", "Show more rows");
  const extend = () => {
    const drawn = table.children.length - 1;
    table.append(...rows.slice(drawn, drawn + MOST_BARS).map((row) => drawBar(row, length)));
    more.hidden = drawn + MOST_BARS >= rows.length;
  };
  more.addEventListener("click", extend);
  extend();
  return element("div", "", table, more);
}

function drawBar([label, kind, note, start, end], length) {
  const bar = element("i", `bar ${kind}`);
  const from = Math.max(start ?? 0, 0);
  bar.style.marginLeft = `min(${(100 * from) / length}%, 100% - 3px)`;
  bar.style.width = `${(100 * Math.max((end ?? length) - from, 0)) / length}%`;
  if (start !== null) bar.title = `starts at ${showMs(start / 1000)}`;
  const name = element("th", "", label);
  name.scope = "row";
  name.title = label;
  const took = end !== null && `${showMs((end - start) / 1000)} `;
  const caption = element("td", "figures", took, note && element(kind === "covered" || kind === "unowed" ? "span" : "b", "", note));
  return element("tr", "", name, element("td", "plot", element("div", "track", bar)), caption);
}

// Loading and refreshing

function load() {
  entries = JSON.parse(byId("entries").textContent);
  for (const entry of entries) entry.key = JSON.stringify([entry.trace, entry.span, entry.run, entry.manifest]);
  offerFilters();
  drawList();
}

function replaceWith(page) {
  const isNew = (id) => page.getElementById(id).textContent !== byId(id).textContent;
  if (!isNew("entries") && !isNew("sums")) return;
  const keyed = () => [...document.querySelectorAll("[data-key]")];
  const unfolded = new Set(keyed().filter((it) => it.open).map((it) => it.dataset.key));
  const focused = document.activeElement;
  const focusedKey = focused.closest("[data-key]")?.dataset.key;
  document.title = page.title;
  byId("sums").replaceWith(page.getElementById("sums"));
  byId("entries").textContent = page.getElementById("entries").textContent;
  load();
  for (const each of keyed()) each.open ||= unfolded.has(each.dataset.key);
  if (focused.isConnected) return;
  const twin = [...byId("sums").querySelectorAll("button")].find((it) => it.isEqualNode(focused));
  (twin ?? keyed().find((it) => it.dataset.key === focusedKey)?.firstElementChild)?.focus({ preventScroll: true });
}

async function refresh(seconds) {
  // Replacing the page would take away what the reader has selected.
  if (!document.hidden && getSelection().isCollapsed) {
    let note = `Refreshes every ${seconds} s`;
    try {
      const response = await fetch(location.href, { cache: "no-store", signal: AbortSignal.timeout(60000) });
      replaceWith(new DOMParser().parseFromString(await response.text(), "text/html"));
    } catch {
      note = "The server does not answer, so this page may be out of date";
    }
    if (byId("live").textContent !== note) byId("live").textContent = note;
  }
  setTimeout(refresh, seconds * 1000, seconds);
}

filters.addEventListener("input", filter);
filters.addEventListener("submit", (event) => event.preventDefault());
filters.addEventListener("reset", () => setTimeout(filter));
byId("more").addEventListener("click", () => {
  const next = shown;
  shown += 4 * PAGE;
  drawList();
  byId("list").children[next]?.firstElementChild.focus({ preventScroll: true });
});
document.addEventListener("click", (event) => {
  const link = event.target.closest("button.link");
  if (!link) return;
  choose(link.dataset);
  byId("runs").focus();
  byId("runs").scrollIntoView();
});

load();
const seconds = Number(document.body.dataset.refresh);
if (seconds) {
  byId("live").textContent = `Refreshes every ${seconds} s`;
  setTimeout(refresh, seconds * 1000, seconds);
}
