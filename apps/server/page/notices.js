// What the page tells and asks the user. Each topic has at most one notice, which is withdrawn when its cause clears.

import { element, fromTemplate, keepChildren, setNote, setText } from "./dom.js";

const LONGEST_CLICK_MS = 1000;

const notices = new Map();
const conditions = new Map();
let click = null; // This timer runs while a mouse button is down.

// `news` marks what is no fault. `offer` is the label and the function of a button.
export function notify(topic, text, { news = false, offer = null } = {}) {
  notices.set(topic, { text, news, offer });
  draw();
}

export function withdraw(...topics) {
  for (const topic of topics) notices.delete(topic);
  draw();
}

// Tells of a state that is checked again and again. Once dismissed, it returns only if its text changes.
export function setCondition(topic, text, options) {
  if (text === (conditions.get(topic) ?? "")) return;
  conditions.set(topic, text);
  if (text) notify(topic, text, options);
  else withdraw(topic);
}

// Runs an action of the user's. The failure of their last one is no longer shown.
export function attempt(action) {
  withdraw("action");
  return tellOfFailure(action);
}

// An error may name the `topic` that will withdraw its notice.
export async function tellOfFailure(action) {
  try {
    await action();
  } catch (error) {
    const offer = error.details && ["Details", () => ask(error.details, [])];
    notify(error.topic ?? "action", error.message, { offer });
  }
}

// Each answer is a value, its label and perhaps a remark. Gives the chosen value, or "" for none.
export function ask(question, answers, { text = null, readOnly = false } = {}) {
  const [dialog, reply] = [element("dialog"), element("reply")];
  const button = ([value, label, remark]) => {
    const node = Object.assign(document.createElement("button"), { value, textContent: label });
    if (remark) node.append(Object.assign(document.createElement("small"), { textContent: remark }));
    return node;
  };
  const cancel = button(["", answers.length && !readOnly ? "Cancel" : "Close"]);
  // Enter presses the first button. That should confirm a typed reply, but nothing that cannot be undone.
  const buttons = text === null ? [cancel, ...answers.map(button)] : [...answers.map(button), cancel];
  element("question").textContent = question;
  element("answers").replaceChildren(...buttons);
  Object.assign(reply, { hidden: text === null, value: text, readOnly });
  dialog.returnValue = "";
  dialog.showModal();
  reply.select();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue)));
}

// Gives the text that the user made of `text`, or null if they cancelled or changed nothing.
export async function askForText(question, text, label) {
  const reply = (await ask(question, [["yes", label]], { text })) ? element("reply").value.trim() : text;
  return reply === text ? null : reply;
}

// A notice moves the page, so it waits for a click to end. Otherwise the click would miss its button.
function drawAfter(waitMs) {
  clearTimeout(click);
  click = setTimeout(() => {
    click = null;
    draw();
  }, waitMs);
}

function draw() {
  if (click) return;
  for (const node of keepChildren(element("notices"), [...notices.keys()], () => fromTemplate("notice"))) {
    const topic = node.dataset.key;
    const { text, news, offer } = notices.get(topic);
    const [message, act, dismiss] = node.children;
    node.classList.toggle("news", news);
    setText(message, text);
    setNote(act, offer?.[0] ?? "");
    dismiss.onclick = () => withdraw(topic);
    act.onclick = () => {
      if (news) withdraw(topic);
      attempt(offer[1]);
    };
  }
}

addEventListener("mousedown", () => drawAfter(LONGEST_CLICK_MS), true);
addEventListener("mouseup", () => drawAfter(0), true);
