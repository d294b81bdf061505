// The receiver filters and pages the runs. This script draws them once, and from then on only announces news.

const NEWS_EVERY_MS = 3000;
const TROUBLES = {
  401: "The receiver does not accept the token any more. Reload this page, and give the token as the password.",
  503: "The receiver cannot read its ledger, so this page may be out of date.",
};
const NO_ANSWER = "The connection to the receiver is lost, so this page may be out of date. Still trying…";

function drawList() {
  const opened = new Set(addressed().getAll("run"));
  const runs = entries.map((entry) => drawRun(entry, opened.has(entry.key)));
  byId("list").replaceChildren(...(runs.length ? runs : [element("p", "empty", "No run fits these filters.")]));
}

function say(id, text) {
  const notice = byId(id);
  if (notice.textContent !== text) notice.textContent = text;
  notice.hidden = !text;
}

async function askForNews() {
  const values = new URLSearchParams(location.search);
  values.set("seen", byId("notices").dataset.seen);
  // A relative address would take on a token that was typed into the page's own, and fetch refuses that.
  const address = new URL(`news?${values}`, location.origin + location.pathname);
  const response = await fetch(address, { cache: "no-store", signal: AbortSignal.timeout(10000) });
  if (!response.ok) return TROUBLES[response.status] ?? NO_ANSWER;
  const news = await response.json();
  say("news", news.runs && `Show ${news.runs}`);
  if (byId("progress") && !news.runs) say("progress", news.progress);
  return "";
}

async function watch() {
  if (!document.hidden) say("trouble", await askForNews().catch(() => NO_ANSWER));
  setTimeout(watch, NEWS_EVERY_MS);
}

function submit(event) {
  event.preventDefault();
  const values = new FormData(byId("filters"));
  // A period that was picked in the chart ends with the next choice of a time.
  if (event.target.name === "since") values.delete("until");
  location.assign(`?${new URLSearchParams([...values].filter(([, value]) => value))}`);
}

if (byId("list")) {
  drawList();
  revealOpenRun();
  addEventListener("popstate", drawList);
  // After Back, a browser would show the choice that led away from this page.
  addEventListener("pageshow", () => byId("filters").reset());
  byId("filters").addEventListener("submit", submit);
  byId("filters").addEventListener("change", (event) => event.target.matches("select") && submit(event));
}
setTimeout(watch, NEWS_EVERY_MS / 3);
