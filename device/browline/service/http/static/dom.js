// DOM helpers. Labels come from users, so they are only ever inserted as text.

import { capitalise } from "./format.js?token={{token}}";

export const query = (selector) => document.querySelector(selector);

export const getThemeValue = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

export function createElement(tag, ...children) {
  const element = document.createElement(tag);
  element.append(...children);
  return element;
}

export function setIndicator(element, colour, fraction = 0) {
  element.style.setProperty("--colour", colour);
  element.style.setProperty("--fraction", fraction);
  return element;
}

/** Hide `element` if `message` is empty. Unchanged text is not set again, or a screen reader would repeat it. */
export function setMessage(element, message) {
  const text = message ? capitalise(message) : "";
  if (element.textContent !== text) element.textContent = text;
  element.hidden = !text;
}

export function createRow(title, colour, detail, trailingElement) {
  const heading = createElement("b", createElement("bdi", title));
  return setIndicator(createElement("li", heading, createElement("small", detail), trailingElement), colour);
}

/** Existing rows of `list` are reused, so that their bars animate. */
export function renderBars(list, bars) {
  while (list.children.length > bars.length) list.lastChild.remove();
  bars.forEach(({ label, colour, fraction, valueText }, index) => {
    const row = list.children[index] ?? list.appendChild(createElement("li", ...["span", "i", "small"].map((tag) => createElement(tag))));
    setIndicator(row, colour, fraction);
    row.firstChild.textContent = label;
    row.lastChild.textContent = valueText;
  });
}

/** Open `dialog`, and pass its fields to `handleConfirm` unless the user cancels. */
export function openFormDialog(dialog, handleConfirm) {
  const form = dialog.querySelector("form");
  form.onsubmit = (event) => {
    if (event.submitter.value === "confirm") handleConfirm(Object.fromEntries(new FormData(form)));
  };
  dialog.showModal();
}
