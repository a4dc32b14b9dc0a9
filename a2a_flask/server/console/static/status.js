// What a task's status means, and how it is shown.

import { el } from "./dom.js";

const WAITING = "urn:a2a-flask:waiting:v1";

/** Stands for the status of a task that the server does not have. */
export const GONE = { state: "gone" };

export const stateName = ({ state }) =>
  state.replace("TASK_STATE_", "").replaceAll("_", " ").toLowerCase();

export const isRunning = (status) => ["submitted", "working"].includes(stateName(status));
export const isPaused = (status) => stateName(status).endsWith(" required");
export const isOpen = (status) => isRunning(status) || isPaused(status);

export const waitOf = (status) => (isOpen(status) ? status.message?.metadata?.[WAITING] : undefined);

/** Whether the task waits for a wake or a time, and not for its caller's next message. */
export const isParked = (status) =>
  Boolean(waitOf(status)) && stateName(status) !== "input required";

export const timeOf = (status) => Date.parse(status.timestamp);

/** Timestamps are in milliseconds, and a task can start and end within one. */
export function isNewer(status, other) {
  const progress = (each) => (isRunning(each) ? 0 : isPaused(each) ? 1 : 2);
  return (timeOf(status) - timeOf(other) || progress(status) - progress(other)) > 0;
}

export function badge(status) {
  const element = el(isParked(status) ? "span.state.parked" : "span.state", stateName(status));
  element.dataset.state = stateName(status);
  return element;
}

/** What the task waits for and until when, if it says. */
export function waitNote(status) {
  const { name, until } = waitOf(status) ?? {};
  if (!name && !until) return null;
  const when = new Date(until).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
  const time = Object.assign(el("time", when), { dateTime: until });
  const awaited = name ? [" for ", el("code", name)] : !isParked(status) && " for an answer";
  return el("span.wait", "Waits", awaited, until && [" until ", time]);
}
