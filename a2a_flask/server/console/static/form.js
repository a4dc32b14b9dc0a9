// The form for a skill or a question: its fields, or the same value as JSON.

import { button, el } from "./dom.js";
import { fieldsFor, jsonField } from "./fields.js";

const CONTROLS = "input, select, textarea";

export class Form {
  element = el("div.form");
  /** Switches between the fields and JSON. */
  toggle = button("button.quiet", () => this.#switch(), "JSON");
  /** Whether the user has entered anything. */
  touched = false;
  #schema;
  #root;

  constructor({ schema, value, errors = [] }) {
    this.#schema = schema;
    this.element.addEventListener("input", () => (this.touched = true));
    this.element.addEventListener("click", ({ target }) => {
      if (target.matches("button")) this.touched = true;
    });
    this.#draw(value, false);
    this.blame(errors);
  }

  /** The first control that the browser finds fault with, if any. */
  get fault() {
    this.read();
    return this.#controls.find((control) => !control.validity.valid);
  }

  get isBlamed() {
    return Boolean(this.element.querySelector("[aria-invalid]"));
  }

  read() {
    return this.#root.read();
  }

  focus() {
    const blamed = this.element.querySelector("[aria-invalid]");
    (blamed?.matches(CONTROLS)
      ? blamed
      : (blamed ?? this.element).querySelector(CONTROLS)
    )?.focus();
  }

  /** Show each of these `{keys, text}` at its field, or at the nearest one around it. */
  blame(errors) {
    for (const each of this.element.querySelectorAll(".error")) each.replaceChildren();
    for (const each of this.element.querySelectorAll("[aria-invalid]")) each.ariaInvalid = null;
    for (const { keys, text } of errors) {
      let [field, rest] = [this.#root, keys];
      while (rest.length && field.child(rest[0]))
        [field, rest] = [field.child(rest[0]), rest.slice(1)];
      field.blame(rest.length ? `${rest.join(".")}: ${text}` : text);
    }
  }

  get #controls() {
    return [...this.element.querySelectorAll(CONTROLS)];
  }

  #draw(value, asJson) {
    this.#root = asJson ? jsonField(value) : fieldsFor(this.#schema, value);
    this.toggle.ariaPressed = String(asJson);
    this.element.replaceChildren(this.#root.element);
  }

  #switch() {
    const value = this.read();
    // What cannot be read would be lost on the way.
    const unread = this.#controls.find(({ validity }) => validity.customError || validity.badInput);
    if (unread) unread.reportValidity();
    else this.#draw(value, this.toggle.ariaPressed !== "true");
  }
}
