// Links to the agent's own files, which may need the credential. A browser would send none.

import { offersCredential } from "./credential.js";
import { byId, el } from "./dom.js";
import { action } from "./problems.js";
import { endpoint, fetchFile } from "./rpc.js";

const FILE = /^(.*\/)(tasks\/[\w-]+\/files\/[\w-]+)$/;
// Time for the browser to begin saving.
const KEEP_MS = 60_000;

/** The agent's addresses. The card's may be another than the page's, as behind a proxy. */
let roots = [];

export function downloadFilesOf(card) {
  const named = card.supportedInterfaces.map(({ url }) => url.replace(/\/?$/, "/"));
  roots = [endpoint.href, ...named];
}

const download = action(async (path) => {
  const { blob, headers } = await fetchFile(path);
  const name = /filename\*=UTF-8''([^;]+)/.exec(headers.get("Content-Disposition"))?.[1] ?? "file";
  const href = URL.createObjectURL(blob);
  Object.assign(el("a"), { href, download: decodeURIComponent(name) }).click();
  setTimeout(() => URL.revokeObjectURL(href), KEEP_MS);
});

byId("transcript").addEventListener("click", (event) => {
  const [, root, path] = FILE.exec(event.target.closest("a")?.href) ?? [];
  if (!offersCredential() || !roots.includes(root)) return;
  event.preventDefault();
  download(path);
});
