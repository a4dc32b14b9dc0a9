// The rows of a timeline.

import { el } from "./dom.js";

const CLOCK = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };

export function momentRow(moment) {
  const { at, event, name, attempt } = moment;
  const time = el("time", new Date(at).toLocaleTimeString([], CLOCK));
  Object.assign(time, { dateTime: at, title: at });
  if (event === "step") return el("li.moment", step(time, moment));
  const named = name && [event === "woken" ? " by " : " for ", el("code", name)];
  const again = attempt > 1 && el("span.hint", `attempt ${attempt}`);
  return el("li.moment", el("div.row", time, el("span", event, named), again));
}

function step(time, { name, seconds, tries, tokens, error, message, arguments: given, result }) {
  const facts = [
    error,
    tries > 1 && `${tries} tries`,
    tokens && `${tokens.input} → ${tokens.output} tokens`,
    seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(1)} s`,
  ];
  const summary = el(
    error ? "summary.row.failed" : "summary.row",
    time,
    el("code", name),
    el("span.hint", facts.filter(Boolean).join(" · ")),
  );
  const part = (label, text) => (text ? [el("p", label), el("pre.json", text)] : []);
  const raised = error && [error, message].filter(Boolean).join(": ");
  const parts = [part("Arguments", given), part("Result", result), part("Raised", raised)];
  return el("details", summary, ...parts);
}
