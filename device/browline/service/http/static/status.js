// The connection indicator, the current activity, recent gestures, actions and the health list.

import { createPalette, listActivities } from "./colours.js?token={{token}}";
import { createElement, createRow, query, renderBars, setIndicator, setMessage } from "./dom.js?token={{token}}";
import { SENSOR_TITLES, formatCount, formatPercent } from "./format.js?token={{token}}";
import { describeSensorProblems, partitionSensors } from "./sensors.js?token={{token}}";

const RANKING_LENGTH = 3;
const MAX_GESTURE_COUNT = 3;
const GESTURE_DISPLAY_S = 4;
const NOT_WORN = "not_worn";

let renderedGestureTimes;

export function renderStatus(status) {
  const { available, lost } = partitionSensors(status);
  const states = Object.values(status.sensors).map((sensor) => sensor.state);
  const faultySensor = available.find((name) => status.sensors[name].fault);
  if (!available.length) renderConnection("No sensors", "error");
  else if (lost.length) renderConnection(`${SENSOR_TITLES[lost[0]]} lost`, "warning");
  else if (faultySensor) renderConnection(`${SENSOR_TITLES[faultySensor]} fault`, "warning");
  else if (states.includes("simulated")) renderConnection("Simulated", "warning");
  else if (states.includes("replayed")) renderConnection("Replay", "warning");
  else renderConnection("Live", "success");

  query("#motion").hidden = !status.sensors.imu;
  const canRecognise = available.some((name) => status.demonstration_limits.sensors.includes(name));
  if (canRecognise) renderDecision(status.decision, "Warming up", status);
  else renderDecision(null, "No readings");
  renderGestures(status.recent_gestures);
  renderActions(status.actions);
  renderHealth(status);
}

export function renderOffline(error) {
  const [title, message] =
    error.status === 401
      ? ["Link expired", "This link has expired. Open the one that `browline service link` prints."]
      : ["Offline", "The glasses cannot be reached, so nothing here is current. Reconnecting…"];
  renderConnection(title, "error", message);
  renderDecision(null, "No connection");
  renderGestures([]);
  renderActions([]);
  query("#health").replaceChildren();
  setMessage(query("#warning"), null);
}

function renderConnection(title, severity, offlineMessage = null) {
  setMessage(setIndicator(query("#connection"), `var(--${severity})`), title);
  setMessage(query("#offline-alert"), offlineMessage);
  document.body.classList.toggle("offline", Boolean(offlineMessage));
}

/** Return the title and the detail text of `decision`. `members` is empty unless its activity is a group. */
function describeDecision({ activity, novelty, sensors }, members) {
  if (activity === NOT_WORN) return ["Not worn", "The glasses are motionless, so the diary is paused."];
  if (activity) return [activity, members.length ? `One of ${members.join(", ")}` : ""];
  if (!sensors.length) return ["Unknown", "No sensor has usable data."];
  return ["Unknown", novelty > 0 ? "This matches no known activity." : "No activity is probable enough."];
}

function renderDecision(decision, placeholder, status = { classes: [], groups: {} }) {
  const isWorn = decision?.activity !== NOT_WORN;
  const activity = isWorn ? decision?.activity : null;
  const members = new Map(Object.entries(status.groups)).get(activity) ?? [];
  const activityColour = createPalette(listActivities(status))(activity);
  const [title, detail] = decision ? describeDecision(decision, members) : [placeholder];
  query("#activity").textContent = title;
  setMessage(query("#activity-detail"), detail);
  query("#activity-source").textContent = decision ? ["Now", decision.sensors.join(" + ")].filter(Boolean).join(" · ") : "";
  query("#confidence").hidden = !activity;
  if (activity) {
    setIndicator(query("#confidence"), activityColour, decision.confidence);
    query("#confidence span").textContent = formatPercent(decision.confidence);
  }
  const ranking = Object.entries((isWorn && decision?.sensors.length && decision.probabilities) || {}).sort((first, second) => second[1] - first[1]);
  const bars = ranking.slice(0, RANKING_LENGTH).map(([label, fraction]) => {
    const colour = label === activity || members.includes(label) ? activityColour : "var(--muted)";
    return { label, colour, fraction, valueText: formatPercent(fraction) };
  });
  renderBars(query("#ranking"), bars);
}

function renderGestures(gestures) {
  const visibleGestures = gestures.filter((gesture) => gesture.age_s < GESTURE_DISPLAY_S).slice(-MAX_GESTURE_COUNT);
  const times = String(visibleGestures.map((gesture) => gesture.t));
  if (times === renderedGestureTimes) return; // a screen reader would repeat them
  renderedGestureTimes = times;
  const items = visibleGestures.map(({ gesture }) => Object.assign(createElement("li", createElement("bdi", gesture)), { className: "pill" }));
  query("#recent-gestures").replaceChildren(...items);
}

function renderActions(actions) {
  query("#action-section").hidden = !actions.length;
  const rows = actions.map(({ name, on: triggers, label, runs, failures, drops, pending, error }) => {
    const counts = Object.entries({ failed: failures, dropped: drops, pending }).filter(([, count]) => count);
    const details = [`On ${triggers.join(", ")}${label ? `: ${label}` : ""}`, ...counts.map(([key, count]) => `${count} ${key}`), error];
    const colour = error ? "var(--error)" : drops ? "var(--warning)" : runs ? "var(--success)" : "var(--muted)";
    return createRow(name, colour, details.filter(Boolean).join(" · "), createElement("span", formatCount(runs, "run")));
  });
  query("#actions").replaceChildren(...rows);
}

function renderHealth(status) {
  const { board, shedding, model, load, sensors } = status;
  const { lost } = partitionSensors(status);
  const rows = Object.keys(sensors).sort().map((name) => {
    const [sensor, isLost] = [sensors[name], lost.includes(name)];
    const counts = "drops" in sensor ? ` · ${sensor.drops} dropped · ${sensor.errors} errors` : "";
    const rate = sensor.state === "running" ? `${sensor.rate_hz.toFixed(0)} Hz` : sensor.state;
    const detail = (isLost ? sensor.last_fault : sensor.fault) || sensor.source + counts;
    return createRow(SENSOR_TITLES[name], isLost || sensor.fault ? "var(--error)" : "var(--success)", detail, createElement("span", rate));
  });
  const temperature = board.temperature_c === null ? "" : `${board.temperature_c.toFixed(0)} °C · `;
  const colour = shedding.reason || board.under_voltage ? "var(--warning)" : "var(--success)";
  rows.push(createRow("Model", colour, model.name, createElement("span", `${temperature}${formatPercent(load)} busy`)));
  query("#health").replaceChildren(...rows);

  const warnings = describeSensorProblems(status, Object.keys(sensors).sort());
  for (const { name } of status.actions.filter((action) => action.error)) warnings.push(`Action ${name} failed.`);
  if (shedding.reason) {
    warnings.push(`The board is ${shedding.reason}, so the model gets ${shedding.frames_per_s.toFixed(0)} frames a second.`);
  }
  if (board.under_voltage) warnings.push("The supply's voltage is too low.");
  setMessage(query("#warning"), warnings.join(" "));
}
