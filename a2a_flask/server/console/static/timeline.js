// The selected task's timeline, from which a developer wakes a wait or retries a failure.

import { commandRow, commandsFor } from "./commands.js";
import { arrange, button, byId, clickOnce, el, shortId } from "./dom.js";
import { keepingFocus } from "./focus.js";
import { parse } from "./json.js";
import { momentRow } from "./moments.js";
import { explain } from "./problems.js";
import { call, callConsole } from "./rpc.js";
import { badge, GONE, isOpen } from "./status.js";

const IS_DEBUG = document.documentElement.dataset.debug === "true";
const PAUSE = 1000;

export class Timeline {
  #conversation;
  #selectedId = "";
  #status = null;
  /** The task that is shown: the selected one, or a relative that was opened from it. */
  #shownId = "";
  #looks = 0;
  #timer;
  #isActing = false;
  /** By what each shows, so that an open step and a half-typed value outlast an update. */
  #drawn = new Map();
  #heading = el("h2", IS_DEBUG ? "Timeline" : "Commands");
  #moments = el("ol");
  #problem = Object.assign(el("p.error"), { role: "alert" });

  constructor(conversation) {
    this.#conversation = conversation;
    this.#open("");
  }

  reflect() {
    const { taskId = "", status } = this.#conversation.selected ?? {};
    const id = status === GONE ? "" : taskId;
    if (id === this.#selectedId && status === this.#status) return;
    this.#status = status;
    if (id !== this.#selectedId) this.#open((this.#selectedId = id));
    else this.#look();
  }

  #open(id) {
    this.#shownId = id;
    this.#problem.textContent = "";
    this.#draw(() => [!id && el("p.hint", "Select a task.")]);
    this.#look();
  }

  async #look() {
    clearTimeout(this.#timer);
    const [id, look] = [this.#shownId, ++this.#looks];
    if (!id) return;
    if (!IS_DEBUG) {
      const commands = commandsFor(id, this.#status);
      return this.#draw((kept) => commands.map((command) => kept(commandRow, command)));
    }
    // A hidden tab gets no frames, and so asks nothing.
    const whenVisible = () => requestAnimationFrame(() => this.#look());
    const again = () => (this.#timer = setTimeout(whenVisible, PAUSE));
    try {
      const report = await callConsole("timeline", { id });
      if (look !== this.#looks) return;
      this.#draw((kept) => this.#rows(report, kept));
      if (isOpen(report) || report.cleanup) again();
    } catch (error) {
      if (look !== this.#looks) return;
      this.#draw(() => [el("p.hint", explain(error))]);
      if (error.passing || error.status === 401) again();
    }
  }

  #draw(rows) {
    const [before, drawn] = [this.#drawn, new Map()];
    const kept = (make, ...facts) => {
      let key = JSON.stringify(facts);
      while (drawn.has(key)) key += "+";
      return drawn.set(key, before.get(key) ?? make(...facts)).get(key);
    };
    this.#drawn = drawn;
    const children = [this.#heading, this.#problem, ...rows(kept).filter(Boolean)];
    keepingFocus(
      () => arrange(byId("timeline"), children),
      () => byId("timeline"),
    );
  }

  #rows(report, kept) {
    const { id, parent, retryOf, retriedAs, children, waiting, wakes, failure, timeline } = report;
    const relative = (...facts) => kept((...given) => this.#relative(...given), ...facts);
    const raised = timeline.findLast(({ error, name }) => error && name === failure?.step);
    const moments = timeline.map((moment) => kept(momentRow, moment));
    arrange(this.#moments, moments);
    return [
      id !== this.#selectedId && kept(titleRow, id, report.agent, report.state),
      parent && relative("Parent", parent),
      retryOf && relative("Retry of", retryOf),
      waiting && !waiting.name && kept((what) => el("p.wait", `Waits for ${what}`), waiting.for),
      ...wakes.map((wake) => kept(() => this.#wakeForm(id, wake), id, wake)),
      failure && kept(failureRow, failure, raised),
      retriedAs && relative("Retried as", retriedAs),
      failure && !parent && !retriedAs && kept(() => this.#retryButton(id), "retry", id),
      this.#moments,
      ...children.map((child) => relative("Child", child.id, child.state)),
    ];
  }

  #relative(label, id, state) {
    const content = [`${label} ${shortId(id)}`, state && badge({ state })];
    const element = button("button.quiet.relative", () => this.#open(id), content);
    return Object.assign(element, { title: id });
  }

  #wakeForm(id, { name, number }) {
    const input = Object.assign(el("input"), {
      placeholder: "JSON, or nothing for null",
      ariaLabel: `Value for ${name}`,
      spellcheck: false,
    });
    const wake = clickOnce(el("button.primary", "Wake"));
    const awaited = el("p.wait", "Waits for ", el("code", name));
    const form = el("form.wake", awaited, el("div.row", input, wake));
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.#act(() => callConsole("wake", { id, name, number, value: valueIn(input.value) }));
    });
    return form;
  }

  #retryButton(id) {
    const retry = async () => {
      const task = await call("GetTask", { id: await callConsole("retry", { id }) });
      if (task.contextId !== this.#conversation.contextId) return;
      await this.#conversation.sync([task]);
      await this.#conversation.open(task.contextId, task.id);
    };
    const element = clickOnce(el("button.primary", "Retry"));
    element.addEventListener("click", () => this.#act(retry));
    return element;
  }

  async #act(perform) {
    if (this.#isActing) return;
    this.#isActing = true;
    this.#problem.textContent = "";
    try {
      await perform();
    } catch (error) {
      this.#problem.textContent = explain(error);
      this.#problem.scrollIntoView({ block: "nearest" });
    }
    this.#isActing = false;
    this.#look();
  }
}

function valueIn(text) {
  try {
    return text.trim() ? parse(text) : null;
  } catch {
    throw new Error('That is not JSON. Write it as in {"approved": true} or "yes".');
  }
}

const titleRow = (id, agent, state) =>
  el("p.row", el("code.gap", `${agent} ${shortId(id)}`), badge({ state }));

function failureRow({ exception, step, message, reference }, raised) {
  if (!exception) return el("p.error", message ?? "It failed.");
  const where = step && [" in step ", el("code", step)];
  const text = raised?.message ?? (!reference && message);
  return el("p.error", el("code", exception), where, text && `: ${text}`);
}
