// An agent's text as Markdown. The server parses it, and what comes meanwhile is shown as it is.

import { el, link } from "./dom.js";
import { same } from "./json.js";
import { callConsole } from "./rpc.js";

// As in markdown.py.
const MOST_CHARACTERS = 50_000;
const MOST_DEPTH = 40;
const SHORTEST_PAUSE = 150;
/** Text with none of these reads the same unparsed. */
const MARKS = /[*_`#[<>|~=\\&]|^\s*(\d+[.)]|[-+])/m;

const texts = new WeakMap();
/** Those that have grown since they were parsed. One is sent at a time. */
const stale = new Set();
let isParsing = false;

export function appendMarkdown(element, more) {
  if (!texts.has(element)) texts.set(element, new MarkdownText(element));
  texts.get(element).append(more);
}

class MarkdownText {
  #element;
  #source = "";
  #hasMarks = false;
  /** What is drawn: each block's `pieces` and `node`, and then the text that is not parsed. */
  #blocks = [];
  #tail = new Text();

  constructor(element) {
    this.#element = element;
    element.append(this.#tail);
  }

  append(more) {
    const before = this.#source;
    this.#source += more;
    this.#tail.appendData(more);
    if (before.length >= MOST_CHARACTERS) return;
    this.#hasMarks ||= MARKS.test(before.slice(-12) + more);
    if (!this.#hasMarks) return;
    stale.add(this);
    if (!isParsing) parseStale();
  }

  async parse() {
    const text = this.#source.slice(0, MOST_CHARACTERS).replace(/[\ud800-\udbff]$/, "");
    // If this fails it stays readable, and the page's other calls say what is wrong.
    const parsed = await callConsole("markdown", { text }).catch(() => null);
    if (!parsed) return;
    // A block that is unchanged stays, and so does a selection in it.
    const blocks = parsed.map((pieces, at) => {
      const drawn = this.#blocks[at];
      return same(pieces, drawn?.pieces) ? drawn : { pieces, node: build(pieces) };
    });
    for (const [at, old] of this.#blocks.entries()) if (old !== blocks[at]) old.node.remove();
    for (const [at, { node }] of blocks.entries()) {
      if (node.parentNode === this.#element) continue;
      if (at) blocks[at - 1].node.after(node);
      else this.#element.prepend(node);
    }
    this.#blocks = blocks;
    const last = [...this.#element.querySelectorAll("p, li, pre, h4, td")].at(-1);
    // The parser drops the spaces at the end, which the next word needs.
    const spaces = last?.matches("pre") ? "" : text.slice(text.trimEnd().length);
    this.#tail.data = spaces.replace(/\n+$/, "\n") + this.#source.slice(text.length);
    (last ?? this.#element).append(this.#tail);
  }
}

async function parseStale() {
  isParsing = true;
  // Chunks that came together are parsed together.
  await Promise.resolve();
  while (stale.size) {
    const began = performance.now();
    for (const text of [...stale]) {
      stale.delete(text);
      await text.parse();
    }
    const pause = Math.max(SHORTEST_PAUSE, 2 * (performance.now() - began));
    await new Promise((resume) => setTimeout(resume, Math.min(pause, 2000)));
  }
  isParsing = false;
}

function build(pieces) {
  const open = [el("div")];
  for (const piece of pieces) {
    if (piece === null) open.pop();
    else if (typeof piece === "string") open.at(-1).append(piece);
    else if (open.length > MOST_DEPTH) open.push(open.at(-1));
    else open.push(open.at(-1).appendChild(elementFor(piece)));
  }
  return open[0].firstChild;
}

function elementFor({ tag, href, start, style }) {
  if (tag === "a") {
    const anchor = link(href, "");
    return anchor.href ? anchor : Object.assign(el("span"), { title: href });
  }
  // An answer's headings rank below the page's own.
  const element = el(/^h\d$/.test(tag) ? "h4" : tag);
  if (start !== undefined) element.start = start;
  if (style) element.style.textAlign = style.replace("text-align:", "");
  return element;
}
