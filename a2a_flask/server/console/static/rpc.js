// The agent's JSON-RPC endpoint, as any client sees it.

import { credentialMode, placeCredential } from "./credential.js";

// From this file's address and not from the card, which may name another origin.
export const endpoint = new URL("../", import.meta.url);
const tenant = new URLSearchParams(location.search).get("tenant") ?? "";

/** The URIs of the extensions to ask for. */
export const extensions = new Set();

export class Refusal extends Error {
  constructor({ message, data, details }, status) {
    super(message);
    this.status = status;
    this.details = [data ?? details ?? []].flat();
  }

  /** Whether the same request may well succeed later. */
  get passing() {
    return this.status >= 502 || this.details.some((detail) => detail.reason === "UNAVAILABLE");
  }

  blames(field) {
    return this.details.some((detail) => detail.fieldViolations?.some((v) => v.field === field));
  }
}

/** JSON, with the digits of a large integer kept where the browser can. */
export function parse(text) {
  return JSON.parse(text, (key, value, context) =>
    typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER && context
      ? JSON.rawJSON(context.source)
      : value,
  );
}

// crypto.randomUUID is missing on plain HTTP.
export const newId = () =>
  Array.from(crypto.getRandomValues(new Uint32Array(4)), (n) => n.toString(16)).join("-");

async function documentOf(response) {
  const body = await response.text().then(parse).catch(() => null);
  if (body?.error?.message) throw new Refusal(body.error, response.status);
  if (response.ok && body) return body;
  const message = `The server answered HTTP ${response.status}, and not as an agent.`;
  throw new Refusal({ message }, response.status);
}

export async function fetchCard() {
  const url = new URL(".well-known/agent-card.json", endpoint);
  if (tenant) url.searchParams.set("tenant", tenant);
  return documentOf(await fetch(url, { headers: { "A2A-Version": "1.0" }, cache: "no-cache" }));
}

function post(method, params, { headers: more, signal } = {}) {
  const url = new URL(endpoint);
  const headers = new Headers({ "Content-Type": "application/json", "A2A-Version": "1.0", ...more });
  if (extensions.size) headers.set("A2A-Extensions", [...extensions].join(","));
  placeCredential(url, headers);
  const request = { jsonrpc: "2.0", id: 1, method, params: tenant ? { ...params, tenant } : params };
  const body = JSON.stringify(request);
  // A redirect would carry an API key's header along.
  const options = { redirect: "manual", credentials: credentialMode(), signal };
  return fetch(url, { method: "POST", headers, body, ...options }).then((response) => {
    if (response.type !== "opaqueredirect") return response;
    throw new Refusal({ message: "The server answered with a redirect. Are you logged in?" });
  });
}

export async function call(method, params) {
  return (await documentOf(await post(method, params))).result;
}

/** Yields `{id, event}` for each server-sent event. EventSource cannot post, or set a header. */
export async function* stream(method, params, options) {
  const response = await post(method, params, options);
  if (!response.headers.get("Content-Type")?.startsWith("text/event-stream")) {
    await documentOf(response);
    throw new Refusal({ message: "The server did not answer with a stream." });
  }
  let id = 0;
  for await (const line of lines(response.body)) {
    options.signal.throwIfAborted();
    if (line.startsWith("id: ")) id = Number(line.slice(4));
    if (!line.startsWith("data: ")) continue;
    const { result, error } = parse(line.slice(6));
    if (error) throw new Refusal(error, response.status);
    yield { id, event: result };
  }
}

/** Whole lines only: what a broken connection cut short is dropped. */
async function* lines(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const pieces = read.value.split("\n");
    pieces[0] = unfinished + pieces[0];
    unfinished = pieces.pop();
    yield* pieces;
  }
}
