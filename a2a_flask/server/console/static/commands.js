// Outside debug mode, the `flask a2a` commands that do what the timeline would.

import { button, el } from "./dom.js";
import { isParked, stateName, waitOf } from "./status.js";

/** A name is the agent's text, and is pasted into a shell. */
const quoted = (word) =>
  /^[\w.:/-]+$/.test(word) ? word : `'${word.replace(/\p{Cc}/gu, "?").replaceAll("'", "'\\''")}'`;

export function commandsFor(taskId, status) {
  const name = isParked(status) && waitOf(status).name;
  return [
    `show ${taskId}`,
    name && `wake ${name.startsWith("-") ? "-- " : ""}${taskId} ${quoted(name)} null`,
    stateName(status) === "failed" && `retry ${taskId}`,
  ]
    .filter(Boolean)
    .map((words) => `flask a2a ${words}`);
}

export function commandRow(command) {
  const code = Object.assign(el("code", command), { title: command });
  // A page on plain HTTP has no clipboard, and leaves the command selected.
  const copy = () => {
    getSelection().selectAllChildren(code);
    navigator.clipboard?.writeText(command).catch(() => {});
  };
  const label = { ariaLabel: `Copy ${command}` };
  return el("div.row.command", code, Object.assign(button("button.quiet", copy, "Copy"), label));
}
