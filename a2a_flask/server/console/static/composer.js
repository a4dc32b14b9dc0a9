// The message being written: its text, files and data.

import { button, byId, el, size } from "./dom.js";
import { parse } from "./rpc.js";

let files = [];

function base64Of(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(";base64,")[1] ?? "");
    reader.onerror = () => reject(new Error(`${file.name} could not be read.`));
    reader.readAsDataURL(file);
  });
}

export async function draftParts() {
  const parts = byId("text").value.trim() ? [{ text: byId("text").value }] : [];
  for (const file of files) {
    const mediaType = file.type || "application/octet-stream";
    parts.push({ raw: await base64Of(file), filename: file.name, mediaType });
  }
  if (!byId("data").hidden && byId("data").value.trim()) {
    try {
      parts.push({ data: parse(byId("data").value), mediaType: "application/json" });
    } catch (error) {
      throw new Error(`The data is not JSON: ${error.message}`);
    }
  }
  return parts;
}

export function clearDraft() {
  byId("text").value = byId("data").value = "";
  showData(false);
  setFiles([]);
}

function showData(shown) {
  byId("data").hidden = !shown;
  byId("add-data").ariaPressed = String(shown);
  if (shown) byId("data").focus();
}

function setFiles(chosen) {
  files = chosen;
  const chips = files.map((file) => {
    const remove = button("button.quiet", () => setFiles(files.filter((f) => f !== file)), "×");
    remove.ariaLabel = `Remove ${file.name}`;
    return el("li", file.name, el("span.hint", size(file.size)), remove);
  });
  byId("attachments").replaceChildren(...chips);
}

byId("add-data").addEventListener("click", () => showData(byId("data").hidden));
byId("attach").addEventListener("click", () => byId("files").click());
byId("files").addEventListener("change", ({ target }) => {
  setFiles([...files, ...target.files]);
  target.value = "";
});
byId("text").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  byId("send").click();
});
