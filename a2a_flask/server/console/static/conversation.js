// The open conversation, and which of its tasks have a stream.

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

// A browser has six connections to a server, for all its tabs.
const MAX_STREAMS = 2;

export class Conversation {
  contextId = "";
  selected = null;
  opening = false;
  #transcript;
  #outbox;
  /** For each exchange that is followed, what aborts its stream. */
  #streams = new Map();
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
    if (this.selected?.open) return this.selected;
    return this.exchanges.findLast((each) => each.loaded && each.busy) ?? this.question;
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
    this.#mark(exchange);
  }

  /** Resolves once the agent has accepted the draft. Its answer goes on arriving. */
  async send(draft, givenUp) {
    const transcript = this.#transcript;
    const question = draft.answers ? this.question : undefined;
    const sending = new AbortController();
    const signal = AbortSignal.any([sending.signal, transcript.signal, givenUp]);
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
    if (continues) {
      exchange.take(first);
      this.#follow(exchange, sending, entries);
    } else sending.abort();
    if (task && !exchange.loaded) exchange.load(task);
    transcript.draw();
    this.#mark(exchange);
  }

  async cancel({ taskId }) {
    const { signal } = this.#transcript;
    await this.sync([await call("CancelTask", { id: taskId }, { signal })]);
  }

  /** Catch up with those of these tasks that are new to the conversation, or have moved on. */
  async sync(tasks) {
    if (this.opening) return;
    const stale = [];
    for (const task of tasks.filter(({ contextId }) => contextId === this.contextId)) {
      const exchange = this.#transcript.find(task.id);
      if (exchange && !isNewer(task.status, exchange.status)) continue;
      if (!this.#streams.has(exchange)) stale.push(exchange ?? this.#transcript.add(task));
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

  /** Streams go to the selected task, then to those that run, then to any that needs its log. */
  shareStreams() {
    const latestFirst = this.exchanges.filter(({ loaded }) => loaded).reverse();
    const candidates = new Set([
      this.selected,
      ...latestFirst.filter(({ busy }) => busy),
      ...latestFirst.filter(({ unordered }) => unordered),
    ]);
    const wanted = [...candidates].filter((each) => each && !each.settled).slice(0, MAX_STREAMS);
    for (const exchange of this.#streams.keys()) {
      if (!wanted.includes(exchange)) this.#drop(exchange);
    }
    for (const exchange of wanted) if (!this.#streams.has(exchange)) this.#follow(exchange);
  }

  #begin() {
    const pick = (exchange) => {
      this.select(exchange);
      this.#onPick();
    };
    this.#transcript = new Transcript(pick, () => {
      if (!this.opening) this.shareStreams();
      this.#onChange();
    });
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
    this.selected?.element.classList.remove("selected");
    this.selected = exchange;
    if (exchange) {
      exchange.element.classList.add("selected");
      rememberContext(this.contextId);
      setPlace(this.contextId, exchange.taskId);
    }
    showEvents(exchange?.log ?? []);
    this.shareStreams();
    this.#onChange();
  }

  #drop(exchange) {
    this.#streams.get(exchange)?.abort();
    this.#streams.delete(exchange);
  }

  /** Stream a task until it pauses or ends. */
  async #follow(exchange, stream = new AbortController(), entries = null) {
    this.#drop(exchange);
    this.#streams.set(exchange, stream);
    try {
      for await (const entry of laterEntries(exchange, entries, stream.signal, this.#onChange)) {
        const { status: before, busy: wasBusy } = exchange;
        exchange.take(entry);
        const isSelected = exchange === this.selected;
        if (isSelected) showEvents(exchange.log);
        if (exchange.status === before || (exchange.busy && wasBusy)) continue;
        if (exchange.asks && entries && isSelected) this.#chosenQuestion = exchange;
        this.shareStreams();
        this.#onChange();
        if (stream.signal.aborted) break;
      }
    } catch (error) {
      if (error.reason !== "TASK_NOT_FOUND") return report(error);
      exchange.lose();
      this.#onChange();
    } finally {
      if (this.#streams.get(exchange) === stream) this.#streams.delete(exchange);
    }
  }
}
