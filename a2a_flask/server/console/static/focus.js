// What the keyboard needs: a focus that is never dropped, and long lists that are one tab stop.

/** Change the page. If that takes away the focused element, the focus goes to `fallback()`. */
export function keepingFocus(change, fallback) {
  const before = document.activeElement;
  change();
  if (before === document.body) return;
  if (!before.checkVisibility()) fallback()?.focus({ preventScroll: true });
  else if (document.activeElement === document.body) before.focus({ preventScroll: true });
}

/** A list that Tab enters at one row, and that the arrow keys, Home and End move through. */
export class ArrowList {
  #list;
  #rowSelector;
  #stop = null;

  constructor(list, rowSelector) {
    this.#list = list;
    this.#rowSelector = rowSelector;
    list.addEventListener("focusin", ({ target }) => this.#enterAt(target.closest(rowSelector)));
    list.addEventListener("keydown", (event) => this.#move(event));
  }

  /** The row at which Tab enters, if there are any. */
  get stop() {
    return this.#stop?.isConnected ? this.#stop : this.#list.querySelector(this.#rowSelector);
  }

  /** Change the rows. New ones must have a `tabIndex` of -1. */
  update(change) {
    keepingFocus(change, () => this.stop ?? this.#list.closest("[tabindex]"));
    this.#enterAt(this.stop);
  }

  #enterAt(row) {
    if (!row) return;
    if (this.#stop) this.#stop.tabIndex = -1;
    this.#stop = Object.assign(row, { tabIndex: 0 });
  }

  #move(event) {
    const rows = [...this.#list.querySelectorAll(this.#rowSelector)];
    const at = rows.indexOf(event.target);
    const to = { ArrowUp: at - 1, ArrowDown: at + 1, Home: 0, End: rows.length - 1 }[event.key];
    if (at < 0 || to === undefined) return;
    event.preventDefault();
    rows[to]?.focus();
  }
}

/** Enter sends, as in a one-line field. Shift+Enter makes a new line. */
export function submitOnEnter(textarea) {
  textarea.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    if (!event.repeat) textarea.form.requestSubmit();
  });
  return textarea;
}
