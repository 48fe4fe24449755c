// Small helpers for the document. Whatever comes from a user or the server goes into it as text, never as markup.

export const element = (id) => document.getElementById(id);
export const fromTemplate = (id) => element(id).content.firstElementChild.cloneNode(true);

// Only on a change, or a screen reader would repeat it.
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export function setHidden(node, hidden) {
  if (node.hidden === hidden) return;
  if (hidden) passFocusOn(node);
  node.hidden = hidden;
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
  return keys.map((key, place) => {
    const child = kept.get(key) ?? create(key);
    if (!kept.has(key)) child.dataset.key = key;
    if (parent.children[place] !== child) parent.insertBefore(child, parent.children[place] ?? null);
    return child;
  });
}

// For what is about to go: its card gets the focus, or the keyboard would start again from the top.
function passFocusOn(node) {
  if (!node.contains(document.activeElement)) return;
  (node.parentElement.closest(".card") ?? element("start")).focus({ preventScroll: true });
}

export function clock(seconds) {
  const [hours, minutes, rest] = [seconds / 3600, (seconds / 60) % 60, seconds % 60].map(Math.floor);
  const two = (number) => String(number).padStart(2, "0");
  return hours ? `${hours}:${two(minutes)}:${two(rest)}` : `${minutes}:${two(rest)}`;
}

export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
