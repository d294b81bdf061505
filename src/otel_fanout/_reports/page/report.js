// The report has all of its runs, and filters them itself.

const PAGE = 50;
const MOST_PRINTED = 1000;
const MOST_OPTIONS = 1000;
const NOT_PASSED = "not passed";
const DIVIDERS = { inconclusive: "Inconclusive: these could not be judged", pass: "Passed" };

const fields = byId("filters").elements;
const FIELDS = ["state", "reason", "manifest", "branch", "order", "search"];
let shown = PAGE;
let isTyping = false;

function offer(name, values, chosen) {
  const options = [...new Set(values)].slice(0, MOST_OPTIONS);
  if (chosen && !options.includes(chosen)) options.push(chosen);
  fields[name].replaceChildren(...["", ...options].map((value) => new Option(value || "All", value)));
}

function showFilters(chosen) {
  const own = entries.filter((entry) => !chosen.manifest || entry.manifest === chosen.manifest);
  offer("state", [NOT_PASSED, ...entries.map((entry) => entry.state)], chosen.state);
  offer("reason", entries.flatMap((entry) => entry.reasons), chosen.reason);
  offer("manifest", entries.map((entry) => entry.manifest).sort(), chosen.manifest);
  offer("branch", own.flatMap((entry) => entry.short), chosen.branch);
  for (const name of FIELDS) if (fields[name].value !== (chosen[name] ?? "")) fields[name].value = chosen[name] ?? "";
  // Paper has no form, and a gap's remedy has no field in it.
  const named = [...FIELDS, "gap"].filter((name) => chosen[name]).map((name) => `${name}: ${chosen[name]}`);
  byId("chosen").textContent = named.length ? `Chosen by ${named.join("; ")}` : "";
  byId("chosen").classList.toggle("needed", Boolean(chosen.gap));
}

function wordsOf(entry) {
  const serial = entry.excess > 0 ? `${showMs(entry.excess)} serial` : "";
  const texts = [...Object.values(entry).flat(2), showMs(entry.ms), serial];
  return (entry.words ??= texts.filter((it) => typeof it === "string").join(" ").toLowerCase());
}

function matching({ state, reason, gap, manifest, branch, order, search = "" }) {
  const words = search.toLowerCase().split(/[\s…]+/).filter(Boolean);
  const found = entries.filter(
    (it) =>
      (!state || state === it.state || (state === NOT_PASSED && it.status !== "pass")) &&
      (!reason || it.reasons.includes(reason)) &&
      (!gap || gap === it.gap) &&
      (!manifest || manifest === it.manifest) &&
      (!branch || it.short.includes(branch)) &&
      words.every((word) => wordsOf(it).includes(word)),
  );
  return order ? found.sort((a, b) => (b[order] > a[order]) - (b[order] < a[order])) : found;
}

function drawList() {
  const chosen = Object.fromEntries(addressed());
  const opened = new Set(addressed().getAll("run"));
  const found = matching(chosen);
  const most = isPrinting ? Math.max(shown, MOST_PRINTED) : shown;
  const listed = found.filter((entry, place) => place < most || opened.has(entry.key));
  const hasDividers = !chosen.order && listed.some((entry) => entry.status === "inconclusive");
  const runs = listed.flatMap((entry, place) => {
    const divider = hasDividers && entry.status !== listed[place - 1]?.status && DIVIDERS[entry.status];
    return [divider && element("p", "divider", divider), drawRun(entry, opened.has(entry.key))].filter(Boolean);
  });
  if (!runs.length && entries.length) runs.push(element("p", "empty", "No run fits these filters."));
  byId("list").replaceChildren(...runs);
  byId("count").textContent = (found.length < entries.length ? `${number(found.length)} of ` : "") + number(entries.length);
  byId("more").hidden = listed.length === found.length;
  byId("shown").textContent = byId("more").hidden ? "" : `${number(listed.length)} of ${number(found.length)} runs are shown.`;
}

function draw() {
  shown = PAGE;
  showFilters(Object.fromEntries(addressed()));
  drawList();
}

function choose(event) {
  const values = addressed();
  const { name, value } = event.target;
  if (value) values.set(name, value);
  else values.delete(name);
  if (name === "reason") values.delete("gap");
  // A search is one step for the Back button, however many keys it took.
  goTo(values, isTyping && name === "search");
  isTyping = name === "search";
  draw();
}

function unfoldForPrint() {
  for (const fold of document.querySelectorAll(".fold")) {
    if (isPrinting) fold.wasOpen = fold.open;
    fold.open = isPrinting || fold.wasOpen;
  }
}

byId("filters").addEventListener("input", choose);
byId("filters").addEventListener("submit", (event) => event.preventDefault());
byId("clear").addEventListener("click", () => {
  goTo("");
  isTyping = false;
  draw();
});
byId("more").addEventListener("click", () => {
  const next = shown;
  shown += 4 * PAGE;
  drawList();
  document.querySelectorAll(".run summary")[next]?.focus({ preventScroll: true });
});
addEventListener("popstate", () => {
  isTyping = false;
  draw();
  revealOpenRun();
});
document.addEventListener("click", (event) => {
  const filter = event.target.closest("a.link");
  if (!filter || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  goTo(filter.getAttribute("href").slice(1));
  draw();
  byId("runs").focus();
  byId("runs").scrollIntoView();
});
onPrint.push(drawList, unfoldForPrint);

// After a reload the list is shorter, so the old place on the page would be the wrong one.
history.scrollRestoration = "manual";
draw();
if (addressed().has("run")) revealOpenRun();
else if (addressed().size) byId("runs").scrollIntoView();
