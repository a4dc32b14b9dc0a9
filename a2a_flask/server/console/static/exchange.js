// One task, or one direct answer, in the transcript. It folds events as protocol/fold.py does.

import { button, el, shortId } from "./dom.js";
import { keepingFocus } from "./focus.js";
import { appendParts, gistOf, releaseFiles } from "./parts.js";
import { tracebackAdvice } from "./problems.js";
import {
  badge,
  GONE,
  isNewer,
  isOpen,
  isParked,
  isPaused,
  isRunning,
  stateName,
  waitNote,
} from "./status.js";
import { withoutFieldErrors } from "./structured.js";

const WITHDRAWN_ARTIFACTS = "urn:a2a-flask:withdrawn-artifacts:v1";
// The turn is the middle number, whether the id begins with the task's or with "turn".
const ARTIFACT_ID = /^(?:[0-9a-f]{12}|turn)-(\d+)-(?:artifact-)?\d+$/;
const ANSWERED = { state: "answered" };

export class Exchange {
  /** The first message, in a few words. */
  subject = "";
  /** The `{id, event}` pairs that came on a stream. */
  log = [];
  /** Whether it has content. Of a task that was only listed, just the status is known. */
  loaded = false;
  /** Whether what is shown is a snapshot that the log has not yet reached. */
  #aheadOfLog = false;
  #messages = new Map();
  /** For each artifact its bubbles: one more each time that it goes on after a message. */
  #artifacts = new Map();
  /** The bubbles of artifacts that no message has come after. */
  #latest = new Set();
  #body = el("div.said");
  #state = el("div.standing");

  /** A direct answer has no `id` or `status`, and needs an `order` to be sorted by. */
  constructor({ id = "", status = ANSWERED, order = id }, onSelect) {
    this.taskId = id;
    this.status = status;
    this.order = order;
    this.handle = button("button.id", () => onSelect(this), id ? shortId(id) : "message");
    this.handle.title = id ? `Show the events of task ${id}` : "Show this direct answer as JSON";
    this.element = el("article.exchange", this.#body, el("footer", this.#state, this.handle));
  }

  /** Whether the caller's next message is what it waits for. */
  get asks() {
    return isPaused(this.status) && !isParked(this.status);
  }

  get busy() {
    return isRunning(this.status) && !isParked(this.status);
  }

  get open() {
    return isOpen(this.status);
  }

  /** Whether its log is whole, and nothing more comes of itself. */
  get settled() {
    return !this.#aheadOfLog && !isRunning(this.status);
  }

  /** Whether only the log can tell which of its output came before a reply, and which after. */
  get unordered() {
    const replies = this.messages.filter(({ role }) => role === "ROLE_USER").length - 1;
    return this.#aheadOfLog && replies > 0 && this.#artifacts.size > 0;
  }

  get lastEventId() {
    return this.log.at(-1)?.id ?? 0;
  }

  get messages() {
    return [...this.#messages.values()];
  }

  /** Show the task as the server has it, unless the log has already come further. */
  load(task) {
    if (this.loaded && !isNewer(task.status, this.status)) return;
    this.loaded = this.#aheadOfLog = true;
    this.#change(() => this.#showTask(task));
  }

  /** Take the log's next entry. A snapshot stays in view until the log has caught up with it. */
  take(entry) {
    this.loaded = true;
    this.log.push(entry);
    if (!this.#aheadOfLog) return this.#change(() => this.#apply(entry, this.log.at(-2)));
    const { status } = entry.event.task ?? entry.event.statusUpdate ?? {};
    if (!status || isNewer(this.status, status)) return;
    this.#aheadOfLog = false;
    this.#change(() => {
      this.clear();
      this.log.forEach((each, at) => this.#apply(each, this.log[at - 1]));
    });
  }

  /** The server does not have the task: it was purged, or kept only in memory. */
  lose() {
    this.loaded = true;
    this.#aheadOfLog = false;
    this.#showStatus(GONE);
  }

  clear() {
    releaseFiles(this.element);
    this.#body.replaceChildren();
    this.#messages.clear();
    this.#artifacts.clear();
    this.#latest.clear();
  }

  say(message) {
    const key = `${message.role} ${message.messageId}`;
    if (this.#messages.has(key)) return;
    this.#messages.set(key, message);
    this.#latest.clear();
    this.subject ||= gistOf(message);
    const bubble = el(message.role === "ROLE_USER" ? "div.bubble.mine" : "div.bubble.theirs");
    this.#body.append(appendParts(bubble, withoutFieldErrors(message.parts)));
  }

  #change(change) {
    if (this.element.contains(document.activeElement)) keepingFocus(change, () => this.handle);
    else change();
  }

  #apply({ id, event: { task, message, statusUpdate, artifactUpdate } }, previous) {
    if (task) this.#showTask(task, previous?.id === id - 1);
    if (message) this.say(message);
    if (artifactUpdate) this.#showArtifact(artifactUpdate.artifact, artifactUpdate.append);
    if (statusUpdate) {
      for (const id of statusUpdate.metadata?.[WITHDRAWN_ARTIFACTS] ?? []) this.#withdraw(id);
      this.#showStatus(statusUpdate.status);
    }
  }

  /** A snapshot that `followsOn` from the last event adds nothing to the artifacts in view. */
  #showTask({ status, history = [], artifacts = [] }, followsOn = false) {
    const kept = new Set(artifacts.map((artifact) => artifact.artifactId));
    for (const artifactId of this.#artifacts.keys()) {
      if (!kept.has(artifactId)) this.#withdraw(artifactId);
    }
    // The agent's last words come after its artifacts.
    const earlier = history.filter(({ messageId }) => messageId !== status.message?.messageId);
    for (const item of inOrder(earlier, artifacts, status)) {
      if ("role" in item) this.say(item);
      else if (!followsOn || !this.#artifacts.has(item.artifactId)) this.#showArtifact(item, false);
    }
    this.#showStatus(status);
  }

  #showArtifact({ artifactId, name, parts }, append) {
    const bubbles = this.#artifacts.get(artifactId) ?? [];
    this.#artifacts.set(artifactId, bubbles);
    const startsOver = !append || !bubbles.length;
    if (startsOver) bubbles.splice(1).forEach(discard);
    const resumes = append && !this.#latest.has(bubbles.at(-1)) && parts.some(standsAlone);
    if (!bubbles.length || resumes) {
      bubbles.push(this.#body.appendChild(el("div.bubble.theirs.artifact")));
      this.#latest.add(bubbles.at(-1));
    }
    const bubble = bubbles.at(-1);
    if (startsOver) {
      releaseFiles(bubble);
      bubble.replaceChildren(...(name ? [el("h3", name)] : []));
    }
    appendParts(bubble, parts, { chunks: true });
  }

  #withdraw(artifactId) {
    const bubbles = this.#artifacts.get(artifactId) ?? [];
    this.#artifacts.delete(artifactId);
    bubbles.at(-1)?.after(el("p.hint.withdrawn", "A retry withdrew an unfinished answer."));
    bubbles.forEach(discard);
  }

  #showStatus(status) {
    this.status = status;
    const { message } = status;
    const isNote = message && message.role !== "ROLE_USER" && isRunning(status);
    if (message && !isNote) this.say(message);
    releaseFiles(this.#state);
    const note = isNote && appendParts(el("div.note"), message.parts);
    this.#state.replaceChildren(
      ...[badge(status), note, waitNote(status), advice(status)].filter(Boolean),
    );
  }
}

/** Neither an empty last chunk, nor more bytes of a file. */
const standsAlone = (part) => part.text !== "" && !("raw" in part && !part.filename);

function discard(bubble) {
  releaseFiles(bubble);
  bubble.remove();
}

function advice(status) {
  if (status === GONE) return el("p.advice", "The server does not have this task any more.");
  const text = stateName(status) === "failed" && tracebackAdvice(status.message?.parts[0]?.text);
  return text && el("p.advice", text);
}

/**
 * A snapshot's messages and artifacts as they happened. It keeps the two apart, but the id that the
 * server gives an artifact names its turn, and each turn begins with a message of the caller's.
 */
function inOrder(history, artifacts, status) {
  const turnOf = ({ artifactId }) => Number(ARTIFACT_ID.exec(artifactId)?.[1]);
  const rest = [...artifacts];
  const turns = history.filter(({ role }) => role === "ROLE_USER").length;
  const isSilent =
    stateName(status) === "completed" &&
    !status.message &&
    !artifacts.some((each) => turnOf(each) === turns);
  // A last turn with nothing of its own went on with the answer that an earlier one began.
  const continued = isSilent && rest.length && !rest.at(-1).name ? rest.splice(-1) : [];
  let turn = 0;
  const ordered = history.flatMap((message) => {
    if (message.role !== "ROLE_USER") return [message];
    turn += 1;
    return [message, ...rest.splice(0, rest.findLastIndex((each) => turnOf(each) === turn) + 1)];
  });
  return [...ordered, ...rest, ...continued];
}
