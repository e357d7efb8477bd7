// The list of taught classes and gestures, Forget and Undo.

import { fetchJson } from "./api.js?token={{token}}";
import { createPalette } from "./colours.js?token={{token}}";
import { sendCommand, showToast } from "./commands.js?token={{token}}";
import { createElement, createRow, openFormDialog, query, setMessage } from "./dom.js?token={{token}}";
import { SENSOR_TITLES, formatCount, formatDuration } from "./format.js?token={{token}}";

let renderedVersion;

/** Fetch the list only if `status` shows a change, which any process may have made. */
export async function updateClasses(status) {
  const version = JSON.stringify([status.pid, status.model.checksum, status.taught_revision, status.taught_error]);
  if (version === renderedVersion) return;
  try {
    renderClasses((await fetchJson("classes", {})).facts);
    setMessage(query("#taught-error"), null);
  } catch (error) {
    if (error.status !== 400) return; // the status poll reports connection errors
    setMessage(query("#taught-error"), error.message);
  }
  query("#taught").hidden = !query("#taught-error").hidden;
  if (!query("#taught").hidden || status.taught_error) renderedVersion = version;
}

/** The service refuses the undo if the change named in the dialog is no longer the latest. */
export async function confirmUndo() {
  const response = await sendCommand("undo");
  if (!response) return;
  if (!response.undo) return showToast({ error: "There is nothing to undo." });
  const { description, revision, removed_labels: removedLabels } = response.undo;
  query("#undo-dialog bdi").textContent = description;
  query("#undo-effect").textContent = removedLabels.length
    ? `This deletes all that was taught of ${removedLabels.join(", ")}.`
    : "This deletes that change, and keeps what was taught before it.";
  openFormDialog(query("#undo-dialog"), () => sendChange("undo", { expected_revision: revision }));
}

function confirmForget(label) {
  query("#forget-dialog bdi").textContent = label;
  openFormDialog(query("#forget-dialog"), () => sendChange("forget", { label }));
}

async function sendChange(path, body) {
  const response = await sendCommand(path, body);
  if (response) showToast(response);
}

function renderClasses({ classes, taught, gestures }) {
  const getColour = createPalette(classes);
  query("#class-count").textContent = `${classes.length} activities known`;
  query("#classes").replaceChildren(...classes.map((label) => new Option(label)));
  query("#gestures").replaceChildren(...gestures.filter((gesture) => !gesture.is_built_in).map(({ label }) => new Option(label)));
  const activityRows = taught.map((summary) => {
    const { label, takes: demonstrationCount, seconds, sensors } = summary;
    const sensorTitles = sensors.map((name) => SENSOR_TITLES[name]).join(" + ");
    const detail = `${formatCount(demonstrationCount, "demonstration")} · ${formatDuration(seconds)} · ${sensorTitles}`;
    return createClassRow(summary, getColour(label), detail);
  });
  const gestureRows = gestures.map((summary) => {
    const { label, is_built_in: isBuiltIn, repetitions: repetitionCount, sensor } = summary;
    if (isBuiltIn) return createRow(label, "var(--accent)", `Gesture · ${SENSOR_TITLES[sensor]}`, createElement("span", "Built in"));
    return createClassRow(summary, "var(--accent)", `Gesture · ${formatCount(repetitionCount, "repetition")} · ${SENSOR_TITLES[sensor]}`);
  });
  query("#taught").replaceChildren(...activityRows, ...gestureRows);
}

function createClassRow({ label, dormant: inactiveReason }, colour, detail) {
  const button = createElement("button", "Forget");
  button.onclick = () => confirmForget(label);
  if (inactiveReason) return createRow(label, "var(--muted)", `Not in use: ${inactiveReason}`, button);
  return createRow(label, colour, detail, button);
}
