// Sends commands, and shows their results in the toast.

import { fetchJson, getErrorMessage } from "./api.js?token={{token}}";
import { query, setIndicator, setMessage } from "./dom.js?token={{token}}";

const SUCCESS_TIMEOUT_MS = 8_000;
const ERROR_TIMEOUT_MS = 15_000;

let toastTimer;

export function hideToast() {
  query("#toast").hidden = true;
}

export function showToast({ text, error }) {
  setMessage(setIndicator(query("#toast"), error ? "var(--error)" : "var(--success)"), error ?? text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(hideToast, error ? ERROR_TIMEOUT_MS : SUCCESS_TIMEOUT_MS);
}

/** Like `fetchJson`, but show an error in the toast and return null. */
export async function sendCommand(path, body) {
  hideToast();
  try {
    return await fetchJson(path, body);
  } catch (error) {
    showToast({ error: getErrorMessage(error) });
    return null;
  }
}
