// Ties the panes together.

import { showCard } from "./card.js";
import { clearDraft, draftParts } from "./composer.js";
import { Conversation } from "./conversation.js";
import { hasCredential, offerSchemes } from "./credential.js";
import { byId } from "./dom.js";
import { call, fetchCard } from "./rpc.js";
import { TaskList } from "./tasks.js";

const paneButtons = document.querySelectorAll(".panes button");
let card = null;
let sending = false;
let listTimer;

const conversation = new Conversation(onChange, report);
const taskList = new TaskList(
  action((task) => {
    showPane("chat");
    return conversation.open(task);
  }),
);

function report(error) {
  if (error.name === "AbortError") return;
  const advice = error.status === 401 ? ". Enter one under Credential." : "";
  const text = error instanceof TypeError ? `The request failed: ${error.message}` : error.message;
  Object.assign(byId("problem"), { textContent: text + advice, hidden: false });
}

/** Something that the user does. It clears the last problem, and reports its own. */
function action(perform) {
  return async (argument) => {
    byId("problem").hidden = true;
    try {
      await perform(argument);
    } catch (error) {
      report(error);
    }
  };
}

function showPane(name) {
  document.body.dataset.pane = name;
  for (const each of paneButtons) each.ariaPressed = String(each.dataset.pane === name);
}

function showControls() {
  const { paused, running } = conversation.selected ?? {};
  byId("send").disabled = Boolean(!card || sending || running);
  byId("send").textContent = paused ? "Answer" : "Send";
  byId("text").placeholder = paused ? "Answer the agent’s question" : "Write a message";
  byId("text").readOnly = sending;
  byId("cancel").hidden = !(paused || running);
}

function onChange() {
  showControls();
  if (conversation.contextId) taskList.remember(conversation.contextId);
  taskList.select(conversation.selected?.taskId);
  // A replay goes through many states in a moment.
  clearTimeout(listTimer);
  listTimer = setTimeout(() => taskList.refresh(), 100);
}

async function send(event) {
  event.preventDefault();
  sending = true;
  showControls();
  try {
    const parts = await draftParts();
    if (!parts.length) return;
    await conversation.send(parts);
    clearDraft();
    byId("transcript").parentElement.scrollTop = 0;
  } finally {
    sending = false;
    showControls();
  }
}

function useExample(text) {
  showPane("chat");
  byId("text").value = text;
  byId("text").focus();
}

async function useCredential() {
  taskList.startOver();
  showCard(card, useExample);
  if (card.capabilities.extendedAgentCard && hasCredential()) {
    try {
      showCard(await call("GetExtendedAgentCard", {}), useExample);
    } catch (error) {
      const none = error.details?.some((d) => d.reason === "EXTENDED_AGENT_CARD_NOT_CONFIGURED");
      if (!none) throw error;
    }
  }
}

async function start() {
  card = await fetchCard();
  showCard(card, useExample);
  offerSchemes(card, action(useCredential));
  showControls();
  await taskList.refresh();
}

for (const each of paneButtons) each.addEventListener("click", () => showPane(each.dataset.pane));
byId("composer").addEventListener("submit", action(send));
byId("cancel").addEventListener("click", action(() => conversation.cancel()));
byId("new").addEventListener(
  "click",
  action(() => {
    conversation.clear();
    showPane("chat");
    byId("text").focus();
  }),
);
action(start)();
