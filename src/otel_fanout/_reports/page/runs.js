"use strict";
// Draws runs from the JSON in the page, for every kind of page. Every name is set as text, never as markup.
// The part of the address after "#" names the runs that are open, and in a report also its filters.

const MOST_BARS = 200;

const byId = (id) => document.getElementById(id);
const addressed = () => new URLSearchParams(location.hash.slice(1));
const number = (count) => count.toLocaleString("en");
const entries = JSON.parse(byId("entries").textContent);
const onPrint = [];
let isPrinting = false;

entries.forEach((entry, place) => (entry.key = entry.span ? `${entry.trace}-${entry.span}` : String(place)));

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

function link(text, href) {
  return Object.assign(element("a", "", text), { href });
}

function showMs(ms) {
  const units = [["d", 864e5, 2], ["h", 36e5, 2], ["min", 6e4, 2], ["s", 1e3, 1], ["ms", 1, 0]];
  const [unit, size] = units.find(([, size, least]) => Math.abs(ms) >= size * least);
  return `${Number((ms / size).toPrecision(3))} ${unit}`;
}

function goTo(values, replace = false) {
  history[replace ? "replaceState" : "pushState"](null, "", `#${values}`);
}

function remember(entry, isOpen) {
  const values = addressed();
  const others = values.getAll("run").filter((key) => key !== entry.key);
  values.delete("run");
  for (const key of isOpen ? [...others, entry.key] : others) values.append("run", key);
  goTo(values);
}

function drawNames(entry) {
  const id = entry.run || (entry.trace && `…${entry.trace.slice(-12)}`);
  const facts = [entry.agent !== entry.title.split("@")[0] && entry.agent, entry.service, entry.began, entry.source];
  return element(
    "span",
    "names",
    element("b", "", entry.title),
    ...facts.filter(Boolean).map((fact) => element("span", "", fact)),
    entry.page ? link(id, entry.page) : element("span", "", id),
    entry.link && link("trace", entry.link),
  );
}

function drawSummary(entry) {
  const serial = entry.excess > 0 && element("small", "", `${showMs(entry.excess)} serial`);
  return element(
    "summary",
    "",
    element(
      "span",
      "verdict",
      element("span", `badge ${entry.status}`, entry.state),
      entry.reason && element("span", "reason", entry.reason),
      entry.corrected && element("span", "reason", "corrected"),
    ),
    element("span", "about", drawNames(entry), element("span", "sentence", entry.summary)),
    element("span", "took", entry.ms > 0 && showMs(entry.ms), serial),
  );
}

function drawRun(entry, isOpen) {
  const summary = drawSummary(entry);
  const run = element("details", "run", summary);
  const fill = () => run.children.length === 1 && run.append(drawDetails(entry));
  run.dataset.key = entry.key;
  run.open = isOpen;
  if (isOpen) fill();
  summary.addEventListener("click", (event) => {
    if (event.target.closest("a")) return;
    fill();
    remember(entry, !run.open);
  });
  return run;
}

function drawDetails(entry) {
  const facts = { State: entry.verdict, Manifest: entry.manifest, Run: entry.run, Trace: entry.trace, Span: entry.span };
  const pairs = Object.entries(facts).filter(([, value]) => value);
  return element(
    "div",
    "details",
    entry.rows.length > 0 && drawWaterfall(entry),
    entry.findings.length > 0 && element("ul", "findings", ...entry.findings.map((it) => element("li", "", it))),
    element("dl", "facts", ...pairs.map(([name, value]) => element("div", "", element("dt", "", name), element("dd", "", value)))),
  );
}

function drawWaterfall(entry) {
  const rows = entry.rows.map(([label, kind, note, start, end, section, wrong, timed]) => ({ label, kind, note, start, end, section, wrong, timed }));
  const length = rows.reduce((most, row) => Math.max(most, row.start, row.end), entry.ms * 1000) || 1;
  const ticks = [0, 0.25, 0.5, 0.75, 1].map((share) => element("span", "", share ? showMs((share * length) / 1000) : "0"));
  const axis = element("tr", "", element("td", ""), element("td", "plot", element("div", "axis", ...ticks)), element("td", ""));
  axis.setAttribute("aria-hidden", "true");
  const table = element("table", "waterfall");
  table.setAttribute("aria-label", "Waterfall");
  const more = element("button", "", "Show more rows");
  const notice = element("span", "muted");
  const paging = element("p", "paging", notice, more);
  // Of very many rows, those that went wrong are the first to be shown.
  const byUrgency = [...rows].sort((a, b) => b.wrong - a.wrong);
  let count = 0;
  const extend = () => {
    count = Math.min(count + MOST_BARS, rows.length);
    const shown = new Set(byUrgency.slice(0, count));
    table.replaceChildren(axis, ...drawRows(rows.filter((row) => shown.has(row)), entry.sections, length));
    notice.textContent = `${number(count)} of ${number(rows.length + entry.left_out)} rows are shown.`;
    more.hidden = count === rows.length;
    paging.hidden = more.hidden && !entry.left_out;
  };
  more.addEventListener("click", extend);
  extend();
  return element("div", "", table, paging);
}

function drawRows(rows, sections, length) {
  return rows.flatMap((row, place) => {
    const [title, timing, isSerial] = sections[row.section];
    if (row.section === rows[place - 1]?.section || !(title || timing)) return [drawBar(row, length)];
    const heading = element("td", "", title && element("b", "", title), title && timing && ": ", timing);
    heading.colSpan = 3;
    return [element("tr", isSerial ? "turn serial" : "turn", heading), drawBar(row, length)];
  });
}

function drawBar({ label, kind, note, start, end, wrong, timed }, length) {
  const bar = element("i", `bar ${kind}`);
  const from = Math.max(start ?? 0, 0);
  bar.style.marginLeft = `min(${(100 * from) / length}%, 100% - 3px)`;
  bar.style.width = `${(100 * Math.max((end ?? length) - from, 0)) / length}%`;
  if (timed) bar.title = `starts at ${showMs(start / 1000)}`;
  const name = element("th", "", element("span", "name", label));
  name.scope = "row";
  const took = timed && end !== null && `${showMs((end - start) / 1000)} `;
  const caption = element("td", "figures", took, note && element(wrong ? "b" : "span", "", note));
  return element("tr", wrong ? "wrong" : "", name, element("td", "plot", element("div", "track", bar)), caption);
}

function revealOpenRun() {
  document.querySelector(".run[open]")?.scrollIntoView({ block: "nearest" });
}

function setPrinting(printing) {
  if (printing === isPrinting) return;
  isPrinting = printing;
  for (const each of onPrint) each();
}

addEventListener("beforeprint", () => setPrinting(true));
addEventListener("afterprint", () => setPrinting(false));
matchMedia("print").addEventListener("change", (event) => setPrinting(event.matches));
document.querySelector(".skip")?.addEventListener("click", (event) => {
  event.preventDefault();
  byId("runs").focus();
});
