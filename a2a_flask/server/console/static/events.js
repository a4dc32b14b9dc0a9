// The selected task's events, as raw JSON.

import { byId, el, json, stateName } from "./dom.js";

// A long answer has tens of thousands of chunks, so only the latest are in the page.
const PAGE = 200;
let log = [];
let room = PAGE;
let drawn = 0;
let scheduled = false;

export function showEvents(entries) {
  if (entries !== log) {
    log = entries;
    startOver(PAGE);
  }
  if (!scheduled) requestAnimationFrame(draw);
  scheduled = true;
}

function startOver(rows) {
  room = rows;
  drawn = 0;
  byId("events").replaceChildren();
}

function draw() {
  scheduled = false;
  const list = byId("events");
  const pane = list.parentElement;
  const atEnd = pane.scrollHeight - pane.scrollTop - pane.clientHeight < 8;
  const following = atEnd && (drawn > 0 || room === PAGE);
  list.append(...log.slice(Math.max(drawn, log.length - room)).map(row));
  drawn = log.length;
  while (list.childElementCount > room) list.firstElementChild.remove();
  byId("earlier").hidden = log.length <= room;
  byId("event-count").textContent = log.length || "";
  if (following) pane.scrollTop = pane.scrollHeight;
}

function row({ id, event }) {
  const [[kind, body]] = Object.entries(event);
  const parts = (body.artifact ?? body.status?.message ?? body).parts ?? [];
  const said = parts.map((part) => part.text ?? part.filename ?? part.mediaType ?? "").join(" ");
  const gist = [body.status && stateName(body.status.state), said].filter(Boolean).join(": ");
  const summary = el(
    "summary",
    el("span.seq", String(id)),
    el("code", kind),
    el("span.hint", gist.slice(0, 80) || (body.lastChunk && "last chunk")),
  );
  const details = el("details", summary);
  details.addEventListener("toggle", () => details.append(json(event)), { once: true });
  return el("li", details);
}

byId("earlier").addEventListener("click", () => {
  startOver(room + 5 * PAGE);
  draw();
});
