// The parts of a message or an artifact, as elements.

import { el, json, link, size } from "./dom.js";
import { appendMarkdown } from "./markdown.js";
import { errorsIn, roleOf } from "./structured.js";

// Not SVG: opened in a tab of its own, it would run scripts with this origin.
const PICTURES = ["image/png", "image/jpeg", "image/gif", "image/webp", "image/avif"];
const ANY_BYTES = "application/octet-stream";

/** For each element that shows a file, what it was made of. */
const shownFiles = new WeakMap();

/** With `chunks`, as in an artifact, plain text and bare bytes run on from the part before. */
export function appendParts(container, parts, { chunks = false } = {}) {
  for (const part of parts) {
    const last = chunks && !part.filename ? container.lastElementChild : null;
    const bare = "raw" in part && (part.mediaType ?? ANY_BYTES) === ANY_BYTES;
    if (bare && shownFiles.has(last)) growFile(last, part);
    else if (!("text" in part) || part.filename) container.append(attachment(part));
    else if (part.text) appendText(container, last, part);
  }
  return container;
}

/** The agent's words are Markdown, unless they name another type. A chunk goes by the first. */
function appendText(container, last, { text, mediaType = "text/markdown" }) {
  const isMarkdown = container.matches(".theirs") && mediaType.startsWith("text/markdown");
  const element = last?.matches(".text")
    ? last
    : container.appendChild(el(isMarkdown ? "div.text.markdown" : "p.text"));
  if (element.matches(".markdown")) appendMarkdown(element, text);
  else element.append(text);
}

/** A message in a few words. */
export function gistOf({ parts, metadata }) {
  const words = (part) => part.text ?? part.filename ?? part.url ?? JSON.stringify(part.data);
  const said = parts
    .filter((part) => !isAboutForm(part))
    .map(words)
    .find(Boolean);
  return [metadata?.skillId, said].filter(Boolean).join(": ").slice(0, 200);
}

const isAboutForm = (part) => ["input_schema", "validation_error"].includes(roleOf(part));

/** Let go of the files that are shown inside an element. */
export function releaseFiles(element) {
  for (const anchor of element.querySelectorAll("a[download]")) URL.revokeObjectURL(anchor.href);
}

const bytesOf = (part) => Uint8Array.from(atob(part.raw), (character) => character.charCodeAt(0));

function attachment(part) {
  if (roleOf(part) === "input_schema") {
    return el("details.raw", el("summary", "The answer’s schema"), json(part.data));
  }
  if (roleOf(part) === "validation_error") {
    const line = ({ keys, text }) =>
      el("li", keys.length && [el("code", keys.join(".")), " "], text);
    return el("ul.errors", errorsIn(part).map(line));
  }
  if ("data" in part) return json(part.data);
  if ("url" in part) return fileRow(link(part.url, part.filename), part.mediaType);
  if ("text" in part) return el("figure", el("pre.json", part.text), file(part, [part.text]));
  return file(part, [bytesOf(part)]);
}

function growFile(element, chunk) {
  const { part, blob } = shownFiles.get(element);
  releaseFiles(element);
  element.replaceWith(file(part, [blob, bytesOf(chunk)]));
}

function file(part, pieces) {
  const isPicture = PICTURES.includes(part.mediaType);
  const blob = new Blob(pieces, { type: isPicture ? part.mediaType : ANY_BYTES });
  const [href, name] = [URL.createObjectURL(blob), part.filename || "file"];
  const download = Object.assign(el("a", name), { href, download: name });
  const row = fileRow(download, part.mediaType, size(blob.size));
  const picture = isPicture && Object.assign(el("img"), { src: href, alt: name });
  const element = picture ? el("figure", picture, row) : row;
  shownFiles.set(element, { part, blob });
  return element;
}

const fileRow = (name, ...facts) =>
  el("div.file", name, el("span.hint", facts.filter(Boolean).join(" · ")));
