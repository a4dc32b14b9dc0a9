// The credential field. Its value lives in this page alone, and goes where the card says.

import { byId, el } from "./dom.js";

let schemes = [];
let cookie = null;

const chosen = () => schemes[byId("scheme").selectedIndex];

function describe({ apiKeySecurityScheme: key, httpAuthSecurityScheme: http, mtlsSecurityScheme }) {
  if (mtlsSecurityScheme) return { place: "tls", hint: "Your browser presents the certificate." };
  if (key) {
    const noun = key.location === "query" ? "query parameter" : key.location;
    const hint = `Sent in the ${noun} ${key.name}.`;
    return { place: key.location, name: key.name, example: "API key", hint };
  }
  const word = http?.scheme ?? "Bearer";
  const basic = word.toLowerCase() === "basic";
  const hint = `Sent as Authorization: ${word}.`;
  return { place: "authorization", word, basic, example: basic ? "user:password" : "Token", hint };
}

export function offerSchemes(card, onUse) {
  const declared = Object.entries(card.securitySchemes ?? {});
  schemes = declared.map(([, scheme]) => describe(scheme));
  if (!schemes.length) return;
  const showChosen = () => {
    byId("secret").placeholder = chosen().example ?? "";
    byId("secret").disabled = chosen().place === "tls";
    byId("placement").textContent = chosen().hint;
  };
  byId("scheme").replaceChildren(...declared.map(([name]) => el("option", name)));
  byId("scheme").hidden = schemes.length < 2;
  byId("scheme").addEventListener("change", showChosen);
  byId("credential").hidden = false;
  byId("credential").addEventListener("submit", (event) => {
    event.preventDefault();
    onUse();
  });
  addEventListener("pagehide", dropCookie);
  showChosen();
}

export const hasCredential = () => byId("secret").value.trim() !== "";

/** Asked for Basic, a browser would put up a dialog of its own unless told to omit. */
export function credentialMode() {
  const needsBrowser = ["cookie", "tls"].includes(chosen()?.place);
  return schemes.some((scheme) => scheme.basic) && !needsBrowser ? "omit" : "same-origin";
}

export function placeCredential(url, headers) {
  const scheme = chosen();
  const secret = byId("secret").value.trim();
  if (!secret || scheme.place !== "cookie") dropCookie();
  if (!secret || scheme.place === "tls") return;
  if (scheme.basic) {
    const bytes = String.fromCharCode(...new TextEncoder().encode(secret));
    headers.set("Authorization", `${scheme.word} ${btoa(bytes)}`);
  } else if (!/^[ -~]+$/.test(secret)) {
    throw new Error("A credential must be printable ASCII.");
  } else if (scheme.place === "authorization") {
    headers.set("Authorization", `${scheme.word} ${secret}`);
  } else if (scheme.place === "header") {
    headers.set(scheme.name, secret);
  } else if (scheme.place === "query") {
    url.searchParams.set(scheme.name, secret);
  } else {
    if (secret.includes(";")) throw new Error("A cookie cannot hold a semicolon.");
    cookie = { name: scheme.name, scope: `Path=${url.pathname}; SameSite=Strict` };
    document.cookie = `${cookie.name}=${secret}; ${cookie.scope}`;
  }
}

function dropCookie() {
  if (cookie) document.cookie = `${cookie.name}=; ${cookie.scope}; Max-Age=0`;
  cookie = null;
}
