// The task list.

import { badge, button, byId, el } from "./dom.js";
import { call, endpoint, Refusal } from "./rpc.js";

const PAGE = 20;
const REMEMBERED = 20;
const STORAGE_KEY = `a2a-console ${endpoint.pathname}${location.search}`;

export class TaskList {
  #tasks = new Map();
  #pages = 1;
  #round = 0;
  #selectedId = "";
  #byContext = false;
  #contexts = recall();
  #onOpen;

  constructor(onOpen) {
    this.#onOpen = onOpen;
    byId("refresh").addEventListener("click", () => this.refresh());
    byId("more").addEventListener("click", () => {
      this.#pages += 1;
      this.refresh();
    });
  }

  /** An anonymous caller may list only the contexts that it can name. */
  remember(contextId) {
    this.#contexts = [...new Set([contextId, ...this.#contexts])].slice(0, REMEMBERED);
    try {
      sessionStorage.setItem(STORAGE_KEY, JSON.stringify(this.#contexts));
    } catch {
      // With storage blocked, they last as long as the page.
    }
  }

  /** The caller may be another now, who is allowed the whole list. */
  startOver() {
    this.#byContext = false;
    this.#pages = 1;
    return this.refresh();
  }

  select(taskId) {
    this.#selectedId = taskId;
    this.#draw();
  }

  async refresh() {
    const round = ++this.#round;
    let found = [];
    let note = "";
    try {
      found = await this.#fetchAll();
      if (this.#byContext) note = "An anonymous caller sees only this tab’s conversations.";
      else if (!found.some(({ tasks }) => tasks.length)) note = "No tasks yet.";
    } catch (error) {
      note = error.message;
    }
    if (round !== this.#round) return;
    this.#tasks = new Map(found.flatMap(({ tasks }) => tasks).map((task) => [task.id, task]));
    byId("more").hidden = !found.some(({ more }) => more);
    byId("tasks-note").textContent = note;
    this.#draw();
  }

  async #fetchAll() {
    if (!this.#byContext) {
      try {
        return [await this.#fetch({})];
      } catch (error) {
        if (!(error instanceof Refusal && error.blames("contextId"))) throw error;
        this.#byContext = true;
      }
    }
    return Promise.all(this.#contexts.map((contextId) => this.#fetch({ contextId })));
  }

  async #fetch(filter) {
    const tasks = [];
    let pageToken = "";
    for (let count = 0; count < this.#pages && (pageToken || !count); count++) {
      const page = await call("ListTasks", { ...filter, pageSize: PAGE, pageToken });
      tasks.push(...page.tasks);
      pageToken = page.nextPageToken;
    }
    return { tasks, more: pageToken !== "" };
  }

  #draw() {
    const updated = (task) => new Date(task.status.timestamp);
    const rows = [...this.#tasks.values()]
      .sort((a, b) => updated(b) - updated(a))
      .map((task) => {
        const first = task.history?.[0]?.parts[0] ?? {};
        const subject = (first.text || first.filename || task.id).slice(0, 200);
        const today = updated(task).toDateString() === new Date().toDateString();
        const when = updated(task).toLocaleString([], { [today ? "timeStyle" : "dateStyle"]: "short" });
        const open = () => this.#onOpen(task);
        const cells = [el("span.subject", subject), badge(task.status.state), el("time.hint", when)];
        const row = button("button.task", open, cells);
        row.ariaCurrent = String(task.id === this.#selectedId);
        return el("li", row);
      });
    byId("tasks").replaceChildren(...rows);
  }
}

function recall() {
  try {
    return JSON.parse(sessionStorage.getItem(STORAGE_KEY)) ?? [];
  } catch {
    return [];
  }
}
