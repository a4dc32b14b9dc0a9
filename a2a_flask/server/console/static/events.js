// The selected task's events, as raw JSON.

import { byId, el, json } from "./dom.js";
import { ArrowList } from "./focus.js";
import { stateName } from "./status.js";

// A long answer has tens of thousands of chunks, so only the latest are in the page.
const PAGE = 200;
const keys = new ArrowList(byId("events"), "summary");
let log = [];
let room = PAGE;
let drawn = 0;
let scheduled = false;

export function showEvents(entries) {
  if (entries !== log) {
    log = entries;
    startOver(PAGE);
    draw();
  }
  if (!scheduled) requestAnimationFrame(draw);
  scheduled = true;
}

function startOver(rows) {
  room = rows;
  drawn = 0;
  keys.update(() => byId("events").replaceChildren());
}

function draw() {
  scheduled = false;
  const list = byId("events");
  const pane = list.parentElement;
  const atEnd = pane.scrollHeight - pane.scrollTop - pane.clientHeight < 8;
  const following = atEnd && (drawn > 0 || room === PAGE) && !list.matches(":focus-within");
  keys.update(() => {
    list.append(...log.slice(Math.max(drawn, log.length - room)).map(row));
    while (list.childElementCount > room) list.firstElementChild.remove();
  });
  drawn = log.length;
  byId("earlier").hidden = log.length <= room;
  byId("event-count").textContent = log.length || "";
  if (following) pane.scrollTop = pane.scrollHeight;
}

function row({ id, event }) {
  const [[kind, body]] = Object.entries(event);
  const parts = (body.artifact ?? body.status?.message ?? body).parts ?? [];
  const said = parts.map((part) => part.text ?? part.filename ?? part.mediaType ?? "").join(" ");
  const gist = [body.status && stateName(body.status), said].filter(Boolean).join(": ");
  const summary = el(
    "summary",
    el("span.seq", String(id)),
    el("code", kind),
    el("span.hint", gist.slice(0, 80) || (body.lastChunk && "last chunk")),
  );
  summary.tabIndex = -1;
  const details = el("details", summary);
  details.addEventListener("toggle", () => details.append(json(event)), { once: true });
  details.addEventListener("toggle", () => details.scrollIntoView({ block: "nearest" }));
  return el("li", details);
}

byId("earlier").addEventListener("click", () => {
  const shown = byId("events").childElementCount;
  startOver(room + 5 * PAGE);
  draw();
  [...byId("events").querySelectorAll("summary")].at(-shown - 1).focus();
});
