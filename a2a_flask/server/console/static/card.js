// The agent's card, for people.

import { button, byId, el, json, link } from "./dom.js";
import { endpoint, extensions } from "./rpc.js";

const tags = (names) => el("div.tags", names.map((name) => el("span.tag", name)));
const fact = (label, value) => [el("dt", label), el("dd", value)];

export function showCard(card, onExample) {
  document.title = `${card.name} · A2A console`;
  byId("name").textContent = card.name;
  Object.assign(byId("version"), { textContent: card.version, hidden: false });
  byId("endpoint").textContent = endpoint;
  const { provider, documentationUrl } = card;
  const links = [
    provider && link(provider.url, provider.organization),
    documentationUrl && link(documentationUrl, "Documentation"),
  ];
  byId("about").replaceChildren(el("p.lead", card.description), el("p.links", links));
  byId("card").replaceChildren(
    el("section", el("h2", "Skills"), card.skills.map((each) => skill(each, onExample))),
    el("section", el("h2", "Protocol"), protocol(card)),
    el("section", el("h2", "Extensions"), (card.capabilities.extensions ?? []).map(extension)),
    el("details.raw", el("summary", "The card as JSON"), json(card)),
  );
}

function skill({ name, description, tags: names, examples = [] }, onExample) {
  const tries = examples.map((text) => button("button.example", () => onExample(text), text));
  return el("div.skill", el("h3", name), el("p", description), tags(names), tries);
}

function protocol(card) {
  const { streaming, pushNotifications, extendedAgentCard } = card.capabilities;
  const features = [
    streaming && "streaming",
    pushNotifications && "webhooks",
    extendedAgentCard && "extended card",
  ];
  const bindings = card.supportedInterfaces.map((i) => `${i.protocolBinding} ${i.protocolVersion}`);
  return el(
    "dl",
    fact("Speaks", tags(bindings)),
    fact("Offers", tags(features.filter(Boolean))),
    fact("Takes", tags(card.defaultInputModes)),
    fact("Gives", tags(card.defaultOutputModes)),
  );
}

function extension({ uri, description = "", required = false }) {
  if (required) extensions.add(uri);
  const box = el("input");
  Object.assign(box, { type: "checkbox", checked: extensions.has(uri), disabled: required });
  box.addEventListener("change", () => extensions[box.checked ? "add" : "delete"](uri));
  const label = el("label.extension", box, el("code", uri), required && el("span.tag", "required"));
  return Object.assign(label, { title: description });
}
