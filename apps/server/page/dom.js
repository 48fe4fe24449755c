// Small helpers for the document. Whatever comes from a user or the server goes into it as text, never as markup.

export const element = (id) => document.getElementById(id);
export const fromTemplate = (id) => element(id).content.firstElementChild.cloneNode(true);

// The text is set only if it differs, or a screen reader would repeat it.
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export function setHidden(node, hidden) {
  if (node.hidden === hidden) return;
  if (hidden) passFocusOn(node);
  node.hidden = hidden;
}

// Shows a text, or hides the element if there is none.
export function setNote(node, text) {
  setText(node, text);
  setHidden(node, !text);
}

// Makes `parent` hold one child for each key, in order. Those that stay are not touched, so they keep the focus.
export function keepChildren(parent, keys, create) {
  const wanted = new Set(keys);
  const kept = new Map();
  for (const child of [...parent.children]) {
    if (wanted.has(child.dataset.key)) {
      kept.set(child.dataset.key, child);
    } else {
      passFocusOn(child);
      child.remove();
    }
  }
  let next = parent.firstElementChild;
  return keys.map((key) => {
    const child = kept.get(key) ?? create(key);
    if (!kept.has(key)) child.dataset.key = key;
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
    return child;
  });
}

// When a focused element goes, its card gets the focus, or the keyboard would start again from the top.
function passFocusOn(node) {
  if (!node.contains(document.activeElement)) return;
  (node.parentElement.closest(".card") ?? element("start")).focus({ preventScroll: true });
}

// Makes a field that is edited in place. Enter or leaving it calls `onCommit(text, before)`, and Escape restores it.
export function editInPlace(input, onCommit) {
  const commit = () => {
    const before = input.defaultValue;
    input.classList.remove("typing");
    input.defaultValue = input.value = input.value.trim();
    if (input.value !== before) onCommit(input.value, before);
  };
  input.onfocus = input.oninput = () => input.classList.add("typing");
  input.onblur = commit;
  input.onkeydown = ({ key, isComposing }) => {
    if (isComposing) return;
    if (key === "Escape") input.value = input.defaultValue;
    if (key === "Escape" || key === "Enter") commit();
  };
}

// Gives such a field its saved value, without disturbing what is being typed.
export function setSavedValue(input, value) {
  if (input.defaultValue === value) return;
  if (input.value === input.defaultValue) input.value = value;
  input.defaultValue = value;
}

export const isTyping = () => Boolean(document.querySelector(".typing"));
export const commitTyping = () => document.querySelector(".typing")?.onblur();

export function clock(seconds) {
  const [hours, minutes, rest] = [seconds / 3600, (seconds / 60) % 60, seconds % 60].map(Math.floor);
  const two = (number) => String(number).padStart(2, "0");
  return hours ? `${hours}:${two(minutes)}:${two(rest)}` : `${minutes}:${two(rest)}`;
}

const DATE_AND_TIME = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "short" });
export const dateAndTime = (iso) => DATE_AND_TIME.format(new Date(iso));
export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
