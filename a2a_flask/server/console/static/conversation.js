// The exchanges of one context. Only the selected one has a stream open: a browser allows few.

import { byId } from "./dom.js";
import { showEvents } from "./events.js";
import { Exchange } from "./exchange.js";
import { call, newId, Refusal, stream } from "./rpc.js";

const RESUME_TRIES = 20;
const EARLIER_TASKS = 20;

const pause = (tries) => new Promise((wake) => setTimeout(wake, Math.min(100 * 2 ** tries, 5000)));

export class Conversation {
  contextId = "";
  selected = null;
  #exchanges = [];
  #listening = new AbortController();
  #onChange;
  #onError;

  /** `onChange` is called when the selection, or the selected task's state, has changed. */
  constructor(onChange, onError) {
    this.#onChange = onChange;
    this.#onError = onError;
  }

  clear() {
    this.#stopListening();
    for (const exchange of this.#exchanges) exchange.clear();
    this.#exchanges = [];
    this.contextId = "";
    byId("transcript").replaceChildren();
    this.#mark(null);
  }

  /** Resolves once the agent has accepted the message. Its answer goes on arriving. */
  async send(parts) {
    const asking = this.selected?.paused ? this.selected : null;
    const ids = { contextId: this.contextId, taskId: asking?.taskId };
    const message = { messageId: newId(), role: "ROLE_USER", parts, ...ids };
    const signal = this.#stopListening();
    const entries = stream("SendStreamingMessage", { message }, { signal });
    let first;
    try {
      first = (await entries.next()).value;
      if (!first) throw new Error("The connection closed before the agent answered.");
    } catch (error) {
      // It may have been answered or canceled elsewhere.
      if (asking && !signal.aborted) this.select(asking);
      throw error;
    }
    const exchange = asking ?? this.#add();
    exchange.say(message);
    this.#take(exchange, first);
    this.contextId = exchange.contextId;
    this.#mark(exchange);
    this.#follow(exchange, signal, entries).catch(this.#onError);
  }

  /** Show a task of the list among the others of its context. */
  async open(task) {
    const find = () => this.#exchanges.find((exchange) => exchange.taskId === task.id);
    if (!find()) {
      const signal = this.#stopListening();
      const filter = { contextId: task.contextId, includeArtifacts: true, pageSize: EARLIER_TASKS };
      const { tasks } = await call("ListTasks", filter);
      signal.throwIfAborted();
      this.clear();
      this.contextId = task.contextId;
      if (!tasks.some(({ id }) => id === task.id)) tasks.push(task);
      // Ids sort by age.
      for (const each of tasks.sort((a, b) => (a.id < b.id ? -1 : 1))) {
        this.#add().apply({ task: each });
      }
    }
    this.select(find());
    find().element.scrollIntoView({ block: "nearest" });
  }

  select(exchange) {
    const signal = this.#stopListening();
    this.#mark(exchange);
    this.#follow(exchange, signal).catch(this.#onError);
  }

  async cancel() {
    const exchange = this.selected;
    try {
      await call("CancelTask", { id: exchange.taskId });
    } finally {
      if (exchange === this.selected) this.select(exchange);
    }
  }

  #add() {
    const exchange = new Exchange((chosen) => this.select(chosen));
    this.#exchanges.push(exchange);
    byId("transcript").append(exchange.element);
    return exchange;
  }

  #mark(exchange) {
    this.selected?.element.classList.remove("selected");
    this.selected = exchange;
    exchange?.element.classList.add("selected");
    showEvents(exchange?.log ?? []);
    this.#onChange();
  }

  #stopListening() {
    this.#listening.abort();
    this.#listening = new AbortController();
    return this.#listening.signal;
  }

  /** Read a send's stream, if there is one, and then the task's log from where that stopped. */
  async #follow(exchange, signal, entries = null) {
    for (let tries = 0; exchange.taskId; tries++) {
      const isSend = entries !== null;
      const headers = { "Last-Event-ID": String(exchange.lastEventId) };
      entries ??= stream("SubscribeToTask", { id: exchange.taskId }, { headers, signal });
      try {
        for await (const entry of entries) {
          // A replay from the start takes the place of the snapshot that was shown.
          if (!exchange.log.length) exchange.clear();
          this.#take(exchange, entry);
          tries = 0;
        }
        if (exchange.ended || (isSend && exchange.paused)) return;
      } catch (error) {
        // To fetch, a broken connection is a TypeError.
        if (!(error instanceof Refusal ? error.passing : error instanceof TypeError)) throw error;
      }
      if (tries >= RESUME_TRIES) throw new Error("The stream was cut. Select the task to go on.");
      entries = null;
      await pause(tries);
    }
  }

  #take(exchange, entry) {
    const before = exchange.state;
    exchange.log.push(entry);
    exchange.apply(entry.event);
    if (exchange !== this.selected) return;
    showEvents(exchange.log);
    if (exchange.state !== before) this.#onChange();
  }
}
