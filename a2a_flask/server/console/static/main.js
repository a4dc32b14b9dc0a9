// Ties the panes together.

import { showCard } from "./card.js";
import { Composer } from "./composer.js";
import { Conversation } from "./conversation.js";
import { hasCredential, offerSchemes, onCredential, showRefusal } from "./credential.js";
import { byId } from "./dom.js";
import { downloadFilesOf } from "./downloads.js";
import { enterPane, showPane } from "./panes.js";
import { action, explain, report } from "./problems.js";
import { call, fetchCard } from "./rpc.js";
import { isOpen } from "./status.js";
import { place, setPlace } from "./tab.js";
import { TaskList } from "./tasks.js";
import { Timeline } from "./timeline.js";
import { Watch } from "./watch.js";

// No error is longer, so there is no need to read on.
const ERROR_LENGTH = 4000;

let publicCard = null;
/** After a change of credential, `{id}` of a task that only the same caller can read. */
let witness = null;
/** Whether the conversation that the address names is still to be opened. */
let isReturning = true;

const conversation = new Conversation(onChange, () => enterPane("events"));
const composer = new Composer(conversation, confirmCaller);
const taskList = new TaskList(action(open));
const timeline = new Timeline(conversation);
const watch = new Watch(look, onRefusal);

function onChange() {
  composer.update();
  taskList.reflect(conversation);
  timeline.reflect();
  watch.soon();
}

function open(contextId, taskId) {
  showPane("chat");
  return conversation.open(contextId, taskId);
}

function useSkill(skill, example) {
  showPane("chat");
  composer.use(skill, example);
}

/** Bring the page up to date. Returns whether any task is unfinished. */
async function look({ thorough, signal }) {
  await confirmCaller(signal);
  if (thorough) await loadCard(signal);
  if (isReturning && !conversation.contextId) returnToPlace();
  await taskList.update(thorough, signal);
  showRefusal();
  const { tasks } = taskList.listing;
  await conversation.sync(tasks);
  if (thorough) await conversation.checkUnlisted(tasks);
  if (thorough && !conversation.opening) conversation.shareStreams();
  if (!conversation.opening) taskList.fetchSubjects();
  return tasks.some(({ status }) => isOpen(status));
}

function returnToPlace() {
  isReturning = false;
  const { contextId, taskId } = place();
  if (!contextId) return;
  conversation.open(contextId, taskId).catch((error) => {
    isReturning = Boolean(error.passing);
    if (!isReturning) report(error);
  });
}

async function loadCard(signal) {
  publicCard = await fetchCard(signal);
  offerSchemes(publicCard);
  downloadFilesOf(publicCard);
  composer.ready = true;
  composer.update();
  let card = publicCard;
  try {
    if (card.capabilities.extendedAgentCard && hasCredential()) {
      card = await call("GetExtendedAgentCard", {}, { signal });
    }
  } catch (error) {
    if (error.reason !== "EXTENDED_AGENT_CARD_NOT_CONFIGURED") throw error;
  }
  showCard(card, useSkill);
}

function onRefusal(error) {
  taskList.say(explain(error));
  if (!publicCard) report(error);
  else if (hasCredential()) showRefusal(explain(error));
}

/** A new credential may be the same caller's, whose last has expired. Only the agent can tell. */
function changeCredential() {
  const id = conversation.exchanges.find(({ taskId }) => taskId)?.taskId;
  const known = id ?? taskList.listing.tasks[0]?.id;
  witness = known ? { id: known } : null;
  showRefusal();
  if (!witness || !hasCredential()) changeCaller();
}

async function confirmCaller(signal) {
  const asked = witness;
  if (!asked) return;
  try {
    await call("GetTask", { ...asked, historyLength: 0 }, { signal, limit: ERROR_LENGTH });
  } catch (error) {
    if (error.reason !== "TASK_NOT_FOUND") throw error;
    if (asked === witness) changeCaller();
  }
  if (asked === witness) witness = null;
}

/** Nothing of one caller's is left for the next, but a draft written before there was any task. */
function changeCaller() {
  if (conversation.contextId) setPlace();
  conversation.clear();
  if (witness) composer.clear();
  witness = null;
  taskList.clear();
  showRefusal();
  showCard(publicCard, useSkill);
  returnToPlace();
}

onCredential(
  action((isAnother) => {
    if (isAnother) changeCredential();
    return watch.thoroughly();
  }),
);
byId("refresh").addEventListener("click", () => watch.thoroughly());
byId("more").addEventListener("click", () => {
  taskList.listing.pages += 1;
  watch.thoroughly();
});
byId("new").addEventListener(
  "click",
  action(() => {
    setPlace();
    conversation.clear();
    composer.clear();
    enterPane("chat");
  }),
);
addEventListener("hashchange", action(returnToPlace));
watch.thoroughly();
