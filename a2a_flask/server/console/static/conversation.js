// The open conversation. Only its selected task has a stream, since a browser allows few.

import { hasCredential } from "./credential.js";
import { showEvents } from "./events.js";
import { listTasks } from "./listing.js";
import { report } from "./problems.js";
import { call } from "./rpc.js";
import { isNewer } from "./status.js";
import { laterEntries, Outbox } from "./streams.js";
import { answering } from "./structured.js";
import { directAnswers, rememberContext, rememberDirectAnswer, setPlace } from "./tab.js";
import { BATCH, Transcript } from "./transcript.js";

export class Conversation {
  contextId = "";
  selected = null;
  opening = false;
  #transcript;
  #outbox;
  #stream = null;
  /** The question that the user last turned to; false if they chose to answer none. */
  #chosenQuestion = null;
  #onChange;
  #onPick;

  /** `onChange` hears of a new selection or status, and `onPick` that the user wants the events. */
  constructor(onChange, onPick) {
    this.#onChange = onChange;
    this.#onPick = onPick;
    this.#begin();
  }

  get exchanges() {
    return this.#transcript.exchanges;
  }

  /** The exchange that the next message answers, if any. Looking at another does not change it. */
  get question() {
    if (this.#chosenQuestion === false) return undefined;
    return [...this.exchanges, this.#chosenQuestion].findLast((each) => each?.loaded && each.asks);
  }

  get cancelable() {
    return this.selected?.open ? this.selected : this.question;
  }

  setQuestionsAside() {
    this.#chosenQuestion = false;
    this.#onChange();
  }

  clear() {
    this.#transcript.close();
    this.#begin();
    this.#mark(null);
  }

  /** Show a conversation, with one of its tasks selected, by default the last. */
  async open(contextId, taskId) {
    if (contextId !== this.contextId) await this.#fetch(contextId);
    const exchange = (taskId && this.#transcript.find(taskId)) || this.exchanges.at(-1);
    if (!exchange.loaded) await this.#transcript.load([exchange]);
    this.select(exchange);
    exchange.element.scrollIntoView({ block: "nearest" });
  }

  select(exchange) {
    if (exchange.asks) this.#chosenQuestion = exchange;
    if (exchange === this.selected && this.#stream) return this.#onChange();
    this.#mark(exchange);
    if (!exchange.settled) this.#follow(exchange);
  }

  /** Resolves once the agent has accepted the draft. Its answer goes on arriving. */
  async send(draft) {
    const transcript = this.#transcript;
    const question = draft.answers ? this.question : undefined;
    const sending = new AbortController();
    const signal = AbortSignal.any([sending.signal, transcript.signal]);
    const address = {
      contextId: this.contextId,
      ...(question && { taskId: question.taskId, metadata: answering(question.status) }),
    };
    const { message, first, entries } = await this.#outbox
      .send(draft, address, signal)
      .catch((error) => {
        // It may have been answered, canceled or lost meanwhile.
        if (question && error.reason) transcript.load([question]).catch(() => {});
        throw error;
      });
    const { task, message: answer } = first.event;
    this.contextId = (task ?? answer).contextId;
    const exchange = task
      ? (transcript.find(task.id) ?? transcript.add(task))
      : this.#addDirectAnswer({ order: transcript.nextOrder, message, entry: first });
    // After a repeat, or an answer given elsewhere, the send's stream does not go on from the log.
    const continues = task && first.id === exchange.lastEventId + 1;
    if (continues) exchange.take(first);
    else sending.abort();
    if (task && !exchange.loaded) exchange.load(task);
    transcript.draw();
    this.#mark(exchange);
    if (continues) this.#follow(exchange, sending, entries);
    else if (!exchange.settled) this.#follow(exchange);
  }

  async cancel() {
    const { signal } = this.#transcript;
    await this.sync([await call("CancelTask", { id: this.cancelable.taskId }, { signal })]);
  }

  /** Catch up with those of these tasks that are new to the conversation, or have moved on. */
  async sync(tasks) {
    if (this.opening) return;
    const stale = [];
    for (const task of tasks.filter(({ contextId }) => contextId === this.contextId)) {
      const exchange = this.#transcript.find(task.id);
      if (exchange && !isNewer(task.status, exchange.status)) continue;
      if (!exchange || exchange !== this.selected)
        stale.push(exchange ?? this.#transcript.add(task));
      else if (!this.#stream) this.#follow(exchange);
    }
    if (stale.length) await this.#transcript.load(stale);
  }

  /** Ask after the unfinished tasks that a whole listing left out, since they may be gone. */
  async checkUnlisted(tasks) {
    const listed = new Set(tasks.map(({ id }) => id));
    const unlisted = this.exchanges.filter(
      (each) => each.loaded && each.open && !listed.has(each.taskId),
    );
    if (unlisted.length) await this.#transcript.load(unlisted);
  }

  #begin() {
    const pick = (exchange) => {
      this.select(exchange);
      this.#onPick();
    };
    this.#transcript = new Transcript(pick, this.#onChange);
    this.#outbox = new Outbox();
    this.#chosenQuestion = null;
    this.contextId = "";
    this.opening = false;
  }

  async #fetch(contextId) {
    this.clear();
    const transcript = this.#transcript;
    this.opening = true;
    this.#onChange();
    try {
      const { tasks } = await listTasks({ contextId, pageSize: 100 }, Infinity, transcript.signal);
      for (const task of tasks.reverse()) transcript.add(task);
      if (!hasCredential())
        for (const each of directAnswers(contextId)) transcript.addDirectAnswer(each);
      if (!this.exchanges.length) {
        throw new Error("That conversation is not here. It may be another caller’s, or purged.");
      }
      const question = this.exchanges.findLast(({ asks }) => asks);
      const start = this.exchanges.length - BATCH;
      await transcript.load(this.exchanges.filter((each, at) => at >= start || each === question));
      this.contextId = contextId;
      this.opening = false;
    } catch (error) {
      if (transcript === this.#transcript) this.clear();
      throw error;
    }
  }

  #addDirectAnswer(answer) {
    // What was said under a credential is not left in the browser.
    if (!hasCredential()) rememberDirectAnswer(this.contextId, answer);
    return this.#transcript.addDirectAnswer(answer);
  }

  #mark(exchange) {
    this.#stream?.abort();
    this.#stream = null;
    this.selected?.element.classList.remove("selected");
    this.selected = exchange;
    if (exchange) {
      exchange.element.classList.add("selected");
      rememberContext(this.contextId);
      setPlace(this.contextId, exchange.taskId);
    }
    showEvents(exchange?.log ?? []);
    this.#onChange();
  }

  /** Stream the selected task until it pauses or ends. */
  async #follow(exchange, stream = new AbortController(), entries = null) {
    this.#stream = stream;
    try {
      for await (const entry of laterEntries(exchange, entries, stream.signal, this.#onChange)) {
        const { status: before, busy: wasBusy } = exchange;
        exchange.take(entry);
        showEvents(exchange.log);
        if (exchange.status === before || (exchange.busy && wasBusy)) continue;
        if (exchange.asks && entries) this.#chosenQuestion = exchange;
        this.#onChange();
        if (exchange.settled) break;
      }
    } catch (error) {
      if (error.reason !== "TASK_NOT_FOUND") return report(error);
      exchange.lose();
      this.#onChange();
    } finally {
      if (this.#stream === stream) this.#stream = null;
    }
  }
}
