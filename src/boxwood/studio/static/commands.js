// Every action is a command. One table gives its keys, its buttons and its line in the list of keys.

import { byId, element, kbd, span } from "./elements.js";

const IS_MAC = navigator.platform.startsWith("Mac");
const KEY_SYMBOLS = {
  ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓",
  Escape: "Esc", Delete: "Del", Ctrl: IS_MAC ? "⌘" : "Ctrl",
};

const GROUP_ORDER = ["Images", "Classes", "Tools", "Boxes", "Click to outline", "View", "Screens", "Grid", "Model", "Review"];

const commands = [];

/**
 * Add commands under one heading. They work while `isActive()`. Each has:
 *   keys, label, run(key)
 *   id: buttons with this `data-command` run it and show its key
 *   when(): whether it can run now;  isOn(): whether its buttons look pressed
 *   shown: the keys as listed, if not the first;  repeats: whether holding the key repeats it
 */
export function addCommands(group, isActive, rows) {
  for (const row of rows) {
    const command = { group, isActive, when: () => true, ...row };
    commands.push(command);
    for (const node of buttonsOf(command)) {
      node.onclick = () => run(command);
      node.title = `${command.label} (${keyText(command)})`;
      if (!node.classList.contains("icon")) node.append(kbd(keyText(command)));
    }
  }
}

const buttonsOf = ({ id }) => (id ? document.querySelectorAll(`[data-command="${id}"]`) : []);

function keyText({ shown, keys }) {
  return shown ?? keys[0].replace(/[A-Za-z]{2,}/g, (name) => KEY_SYMBOLS[name] ?? name);
}

function run(command, key) {
  command.run(key);
  updateButtons();
}

export function updateButtons() {
  for (const command of commands) {
    for (const node of buttonsOf(command)) {
      node.disabled = !(command.isActive() && command.when());
      if (command.isOn) node.ariaPressed = command.isOn();
    }
  }
}

/** The character that a key stands for in the table of commands, on any keyboard layout. */
function character({ key, code, shiftKey }) {
  // French and Czech layouts have digits only with Shift. But the French 6 is the only key for "-".
  if (/^Digit\d$/.test(code) && !shiftKey && key !== "-") return code.at(-1);
  // A layout of another script has no Latin letters, so its keys count by their places.
  if (/^Key[A-Z]$/.test(code) && /[^\p{ASCII}\p{Script=Latin}]/u.test(key)) return code.at(-1);
  return key.length === 1 ? key.toUpperCase() : key;
}

/** Such as "Ctrl+Shift+Z". Shift is left out where it only chooses the character, as for "?". */
function keyName(event) {
  const key = character(event);
  const parts = [];
  if (event.ctrlKey || event.metaKey) parts.push("Ctrl");
  if (event.altKey) parts.push("Alt");
  if (event.shiftKey && /^[A-Z]/.test(key)) parts.push("Shift");
  return [...parts, key].join("+");
}

export function isTyping({ target }) {
  return target.matches("input, select, textarea") || document.querySelector("dialog[open]") !== null;
}

addEventListener("keydown", (event) => {
  if (!event.key || isTyping(event)) return;
  if (event.key === "Enter" && event.target.matches("button, a, summary")) return;
  const key = keyName(event);
  const command = commands.find((one) => one.keys.includes(key) && one.isActive() && one.when());
  if (!command) return;
  event.preventDefault();
  // Holding Enter must not accept images that nobody has seen.
  if (!event.repeat || command.repeats) run(command, key);
});

// A clicked button does not keep the focus, or Enter would press it again.
addEventListener("mousedown", (event) => {
  if (!event.target.closest("button, a") || event.target.closest("dialog, form")) return;
  event.preventDefault();
  document.activeElement.blur();
});

export function showKeys() {
  const line = (one) => element("li", {}, span("", one.label), kbd(keyText(one)));
  const sections = GROUP_ORDER.map((group) => {
    const lines = commands.filter((one) => one.group === group).map(line);
    return element("section", {}, element("h3", {}, group), element("ul", {}, ...lines));
  });
  byId("key-list").replaceChildren(...sections);
  byId("keys-dialog").showModal();
}
