// Where the next message goes (to a skill, to a question, or just to the agent), and sending it.

import { byId, clickOnce, cross, el, shortId } from "./dom.js";
import { clearDraft, draftParts } from "./draft.js";
import { keepingFocus } from "./focus.js";
import { Form } from "./form.js";
import { isObject, parse } from "./json.js";
import { gistOf } from "./parts.js";
import { action } from "./problems.js";
import { noAnswer } from "./rpc.js";
import { errorsOf, questionInput } from "./structured.js";

const SLOW_MS = 2000;

export class Composer {
  /** Whether the agent's card has come. */
  ready = false;
  #conversation;
  #beforeSend;
  /** The send that is under way: `{stop, isSlow}`. */
  #sending = null;
  /** Whether the user tried to send, and the obstacle still stands. */
  #isHeldBack = false;
  #cancelable;
  #skill = null;
  /** What is drawn above the text: `{key, input, form}`. */
  #target = {};

  /** A send waits for `beforeSend`, which may clear the draft. */
  constructor(conversation, beforeSend) {
    this.#conversation = conversation;
    this.#beforeSend = beforeSend;
    const send = action((isByButton) => this.#send(isByButton));
    clickOnce(byId("send"));
    byId("composer").addEventListener("submit", (event) => {
      event.preventDefault();
      this.#isHeldBack = Boolean(this.#obstacle);
      if (this.#isHeldBack) this.update();
      else send(Boolean(event.submitter));
    });
    clickOnce(byId("cancel")).addEventListener(
      "click",
      action(() => conversation.cancel(this.#cancelable)),
    );
    byId("give-up").addEventListener("click", () => this.#sending.stop.abort(noAnswer()));
  }

  clear() {
    clearDraft();
    this.#choose(null);
  }

  /** Address a skill. An example in JSON fills its form, and one in words is the message's text. */
  use(skill, example) {
    const value = skill.input && example ? objectIn(example) : undefined;
    const inWords = example !== undefined && value === undefined;
    if (inWords) byId("text").value = example;
    // A skill that takes data cannot take words. The agent may have another way with them.
    if (skill.input && inWords) this.#choose(null);
    else this.#choose({ ...skill, input: skill.input && { ...skill.input, value } });
    byId("text").focus();
    this.#target.form?.focus();
  }

  update() {
    const { question, cancelable } = this.#conversation;
    const asking = this.#skill ? undefined : question;
    keepingFocus(
      () => {
        this.#drawTarget(asking);
        this.#drawCancel(cancelable);
        this.#drawNotice();
      },
      () => byId("text"),
    );
    // A button that is `disabled` would drop the focus.
    byId("send").ariaDisabled = String(Boolean(this.#obstacle));
    byId("send").textContent = asking ? "Answer" : "Send";
    byId("text").readOnly = Boolean(this.#sending);
    const [withForm, alone] = asking
      ? ["Fill in the form, or answer in words", "Answer the agent’s question"]
      : ["Add words, if you like", "Write a message"];
    byId("text").placeholder = this.#target.form ? withForm : alone;
  }

  /** Why nothing can be sent now, if so. */
  get #obstacle() {
    const { opening, question, selected } = this.#conversation;
    if (!this.ready) return "The agent’s card has not come yet.";
    if (this.#sending) return "The agent has not answered yet.";
    if (opening) return "The conversation is still loading.";
    if (selected?.busy && !question) return "The task is still running. Wait for it, or cancel it.";
    return "";
  }

  #drawNotice() {
    const isSlow = Boolean(this.#sending?.isSlow);
    if (!this.#obstacle) this.#isHeldBack = false;
    byId("obstacle").textContent = this.#obstacle;
    byId("notice").hidden = !this.#isHeldBack && !isSlow;
    byId("give-up").hidden = !isSlow;
  }

  #drawCancel(exchange) {
    const cancel = byId("cancel");
    // A second Enter was meant for the task that the button named before.
    if (exchange !== this.#cancelable && document.activeElement === cancel) byId("text").focus();
    this.#cancelable = exchange;
    cancel.hidden = !exchange;
    if (exchange) cancel.textContent = `Cancel “${exchange.subject || shortId(exchange.taskId)}”`;
  }

  #choose(skill) {
    this.#skill = skill;
    this.update();
  }

  #drawTarget(question) {
    const skill = this.#skill;
    const asked = question?.status.message;
    const key = skill ?? (question && `${question.taskId} ${asked?.messageId}`);
    if (key === this.#target.key) return;
    const input = skill?.input ?? (asked && questionInput(asked, question.messages));
    const form = input && new Form(input);
    this.#target = { key, input, form };
    byId("target").hidden = !key;
    if (!key) return byId("target").replaceChildren();
    const close = skill
      ? cross("Do not use this skill", () => this.#choose(null))
      : cross("Start a new task instead", () => this.#conversation.setQuestionsAside());
    const title = skill?.name ?? ((asked && gistOf(asked)) || question.subject);
    const heading = el("span.subject", el("span.hint", skill ? "Skill " : "Answering "), title);
    const relayed =
      input?.askedBy && el("p.hint", `The agent says that ${input.askedBy} is asking.`);
    const content = [el("div.row", heading, form?.toggle, close), relayed, form?.element];
    byId("target").replaceChildren(...content.filter(Boolean));
    const isIdle = this.#sending || !byId("text").value;
    if (!form || !isIdle || !byId("composer").contains(document.activeElement)) return;
    // Where a second Enter would send a form that nobody has read, the focus stays out of it.
    (form.fault || form.isBlamed ? form : byId("text")).focus();
  }

  async #send(isByButton) {
    const sending = (this.#sending = { stop: new AbortController(), isSlow: false });
    const { signal } = sending.stop;
    const timer = setTimeout(() => {
      sending.isSlow = true;
      this.update();
    }, SLOW_MS);
    this.update();
    const [skill, target] = [this.#skill, this.#target];
    const { input, form } = target;
    try {
      await this.#beforeSend(signal);
      const parts = await draftParts();
      // What was written for one question does not go to another.
      if (target !== this.#target) return;
      // A question's defaults are not the user's answer until they say so.
      const isUnanswered = !skill && form && !form.touched;
      if (form && !(isUnanswered && parts.length)) {
        if (form.fault) return form.fault.reportValidity();
        if (isUnanswered && !isByButton) throw new Error("Press Answer to send the form as it is.");
        parts.push(input.toPart(form.read() ?? null));
      }
      if (!parts.length) return;
      const metadata = skill ? { skillId: skill.id } : undefined;
      const { configuration } = input ?? {};
      await this.#conversation.send({ parts, metadata, configuration, answers: !skill }, signal);
      this.clear();
      byId("transcript").parentElement.scrollTop = 0;
    } catch (error) {
      const errors = errorsOf(error);
      if (!form || !errors.length) throw error;
      form.blame(errors);
      form.focus();
      if (errors.length < error.violations.length) throw error;
    } finally {
      clearTimeout(timer);
      this.#sending = null;
      this.#isHeldBack = false;
      this.update();
    }
  }
}

function objectIn(text) {
  try {
    return [parse(text)].find(isObject);
  } catch {
    return undefined;
  }
}
