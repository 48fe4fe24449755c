// What the page tells and asks the user.

import { element, setHidden, setText } from "./dom.js";

let shownTopic = null;

// One notice shows at a time. `news` is for what is no fault.
export function notify(text, { topic = "", news = false } = {}) {
  shownTopic = topic;
  element("notice-box").classList.toggle("news", news);
  setHidden(element("notice-box"), !text);
  setText(element("notice"), text);
}

// Takes a notice away that is no longer true, unless another has replaced it.
export function withdraw(topic) {
  if (topic === shownTopic) notify("");
}

// `answers` are pairs of a value and its label. Gives the chosen value, or "" for none.
export function ask(question, answers) {
  const dialog = element("dialog");
  const button = ([value, textContent]) => Object.assign(document.createElement("button"), { value, textContent });
  element("question").textContent = question;
  element("answers").replaceChildren(...[["", "Cancel"], ...answers].map(button));
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue)));
}

element("dismiss").onclick = () => notify("");
