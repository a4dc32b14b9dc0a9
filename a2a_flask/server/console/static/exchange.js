// One task, or one direct answer, in the transcript. It folds events as protocol/fold.py does.

import { badge, button, el, stateName } from "./dom.js";
import { appendParts, releaseFiles } from "./parts.js";

const WITHDRAWN_ARTIFACTS = "urn:a2a-flask:withdrawn-artifacts:v1";
const PAUSED = ["input required", "auth required"];
const ENDED = ["completed", "failed", "canceled", "rejected"];

export class Exchange {
  /** Empty for a direct answer. */
  taskId = "";
  contextId = "";
  state = "";
  /** The `{id, event}` pairs that came on a stream. */
  log = [];
  #messages = new Set();
  #artifacts = new Map();
  #body = el("div.said");
  #status = el("footer");
  #onSelect;

  constructor(onSelect) {
    this.#onSelect = onSelect;
    this.element = el("article.exchange", this.#body, this.#status);
  }

  get paused() {
    return PAUSED.includes(stateName(this.state));
  }

  get ended() {
    return ENDED.includes(stateName(this.state));
  }

  get running() {
    return this.state !== "" && !this.paused && !this.ended;
  }

  get lastEventId() {
    return this.log.at(-1)?.id ?? 0;
  }

  clear() {
    releaseFiles(this.#body);
    this.#body.replaceChildren();
    this.#messages.clear();
    this.#artifacts.clear();
  }

  apply({ task, message, statusUpdate, artifactUpdate }) {
    if (task) this.#showTask(task);
    if (message) {
      this.contextId ||= message.contextId ?? "";
      this.say(message);
    }
    if (artifactUpdate) this.#showArtifact(artifactUpdate.artifact, artifactUpdate.append);
    if (statusUpdate) {
      for (const id of statusUpdate.metadata?.[WITHDRAWN_ARTIFACTS] ?? []) this.#withdraw(id);
      this.#showStatus(statusUpdate.status);
    }
  }

  say({ messageId, role, parts }) {
    if (this.#messages.has(`${role} ${messageId}`)) return;
    this.#messages.add(`${role} ${messageId}`);
    const bubble = el(role === "ROLE_USER" ? "div.bubble.mine" : "div.bubble.theirs");
    this.#body.append(appendParts(bubble, parts));
  }

  #showTask({ id, contextId, status, history = [], artifacts = [] }) {
    this.taskId = id;
    this.contextId = contextId;
    // The agent's last words come after its artifacts.
    for (const message of history) {
      if (message.messageId !== status.message?.messageId) this.say(message);
    }
    const kept = new Set(artifacts.map((artifact) => artifact.artifactId));
    for (const artifactId of this.#artifacts.keys()) {
      if (!kept.has(artifactId)) this.#withdraw(artifactId);
    }
    for (const artifact of artifacts) this.#showArtifact(artifact, false);
    this.#showStatus(status);
  }

  #showArtifact({ artifactId, name, parts }, append) {
    let bubble = this.#artifacts.get(artifactId);
    if (!bubble) {
      bubble = this.#body.appendChild(el("div.bubble.theirs.artifact"));
      this.#artifacts.set(artifactId, bubble);
      append = false;
    }
    if (!append) {
      releaseFiles(bubble);
      bubble.replaceChildren(...(name ? [el("h3", name)] : []));
    }
    appendParts(bubble, parts, { chunks: true });
  }

  #withdraw(artifactId) {
    const bubble = this.#artifacts.get(artifactId);
    if (!bubble) return;
    this.#artifacts.delete(artifactId);
    releaseFiles(bubble);
    bubble.replaceWith(el("p.hint.withdrawn", "A retry withdrew an unfinished answer."));
  }

  #showStatus({ state, message }) {
    this.state = state;
    const isNote = message && message.role !== "ROLE_USER" && this.running;
    if (message && !isNote) this.say(message);
    const id = button("button.id", () => this.#onSelect(this), `…${this.taskId.slice(-8)}`);
    id.title = `Show the events of task ${this.taskId}`;
    releaseFiles(this.#status);
    const note = appendParts(el("div.note"), isNote ? message.parts : []);
    this.#status.replaceChildren(badge(state), note, id);
  }
}
