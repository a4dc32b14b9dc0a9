// The agent's JSON-RPC endpoint, as any client sees it.

import { credentialMode, placeCredential } from "./credential.js";
import { size } from "./dom.js";
import { parse } from "./json.js";

// From this file's address and not from the card, which may name another origin.
export const endpoint = new URL("../", import.meta.url);
const tenant = new URLSearchParams(location.search).get("tenant") ?? "";

/** The URIs of the extensions to ask for. */
export const extensions = new Set();

/** A request that was refused or, with a `status` of 0, got no whole answer. */
export class RequestError extends Error {
  constructor({ message, data, details }, status) {
    super(message);
    this.status = status;
    const all = [data ?? details ?? []].flat();
    /** The protocol's name for the error, such as TASK_NOT_FOUND. */
    this.reason = all.find((detail) => detail.reason)?.reason;
    /** A `{field, description}` for each wrong parameter. */
    this.violations = all.flatMap((detail) => detail.fieldViolations ?? []);
  }

  /** Whether the same request may well succeed later. */
  get passing() {
    return this.status === 0 || this.status >= 502 || this.reason === "UNAVAILABLE";
  }
}

export const noAnswer = () => new RequestError({ message: "The agent did not answer." }, 0);

function brokenConnection(error) {
  throw error.name === "AbortError" ? error : noAnswer();
}

// crypto.randomUUID is missing on plain HTTP.
export const newId = () =>
  Array.from(crypto.getRandomValues(new Uint32Array(4)), (n) => n.toString(16)).join("-");

export async function fetchCard(signal) {
  const url = new URL(".well-known/agent-card.json", endpoint);
  if (tenant) url.searchParams.set("tenant", tenant);
  const options = { headers: { "A2A-Version": "1.0" }, cache: "no-cache", signal };
  return documentOf(await fetch(url, options).catch(brokenConnection));
}

/** With a `limit`, an answer of more characters is not downloaded, and the result is undefined. */
export async function call(method, params, { limit, ...options } = {}) {
  return (await documentOf(await post(method, params, options), limit))?.result;
}

/** Yields `{id, event}` for each server-sent event. EventSource cannot post, or set a header. */
export async function* stream(method, params, options) {
  const response = await post(method, params, options);
  if (!response.headers.get("Content-Type")?.startsWith("text/event-stream")) {
    await documentOf(response);
    throw new RequestError({ message: "The server did not answer with a stream." });
  }
  let id = 0;
  for await (const line of lines(response)) {
    options.signal.throwIfAborted();
    if (line.startsWith("id: ")) id = Number(line.slice(4));
    if (!line.startsWith("data: ")) continue;
    const { result, error } = parse(line.slice(6));
    if (error) throw new RequestError(error, response.status);
    yield { id, event: result };
  }
}

/** One of the console's own calls, which are no part of the protocol. */
export async function callConsole(name, params) {
  const headers = { "Content-Type": "application/json" };
  const body = JSON.stringify({ ...params, tenant });
  return (await documentOf(await ask(`console/${name}`, { method: "POST", headers, body }))).result;
}

/** One of the agent's files, by its path under the endpoint. */
export async function fetchFile(path) {
  const response = await ask(path, {});
  if (!response.ok) await documentOf(response);
  return { blob: await response.blob().catch(brokenConnection), headers: response.headers };
}

async function post(method, params, { headers: more, signal }) {
  const headers = { "Content-Type": "application/json", "A2A-Version": "1.0", ...more };
  if (extensions.size) headers["A2A-Extensions"] = [...extensions].join(",");
  const request = {
    jsonrpc: "2.0",
    id: 1,
    method,
    params: tenant ? { ...params, tenant } : params,
  };
  const body = JSON.stringify(request);
  const response = await ask("", { method: "POST", headers, body, signal });
  if (response.status === 413) throw tooLarge(new Blob([body]).size, await response.text());
  return response;
}

async function ask(path, request) {
  const [url, headers] = [new URL(endpoint), new Headers(request.headers)];
  placeCredential(url, headers);
  url.pathname += path;
  // A redirect would carry an API key's header along.
  const options = { ...request, headers, redirect: "manual", credentials: credentialMode() };
  const response = await fetch(url, options).catch(brokenConnection);
  if (response.type !== "opaqueredirect") return response;
  throw new RequestError({ message: "The server answered with a redirect. Are you logged in?" });
}

/** The agent's refusal names its limit, and a proxy's does not. */
function tooLarge(bytes, refusal) {
  const limit = Number(/at most (\d+) bytes/.exec(refusal)?.[1]);
  const taken = limit
    ? `at most ${size(limit)} (A2A_MAX_BODY_BYTES), or about ${size(limit * 0.75)} of files`
    : "less";
  const message =
    `The message is ${size(bytes)} as it is sent, since files grow by a third. ` +
    `The server takes ${taken}.`;
  return new RequestError({ message }, 413);
}

async function documentOf(response, limit = Infinity) {
  let text = "";
  for await (const piece of pieces(response)) {
    text += piece;
    if (text.length > limit) return undefined;
  }
  const body = await Promise.resolve(text)
    .then(parse)
    .catch(() => null);
  if (body?.error?.message) throw new RequestError(body.error, response.status);
  if (response.ok && body) return body;
  const message = `The server answered HTTP ${response.status}, and not as an agent.`;
  throw new RequestError({ message }, response.status);
}

/** The body's text as it comes. A reader that stops early ends the download. */
async function* pieces(response) {
  if (!response.body) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const next = () => reader.read().catch(brokenConnection);
  try {
    for (let read = await next(); !read.done; read = await next()) yield read.value;
  } finally {
    reader.cancel().catch(() => {});
  }
}

/** Whole lines only: what a broken connection cut short is dropped. */
async function* lines(response) {
  let unfinished = "";
  for await (const piece of pieces(response)) {
    const found = piece.split("\n");
    found[0] = unfinished + found[0];
    unfinished = found.pop();
    yield* found;
  }
}
