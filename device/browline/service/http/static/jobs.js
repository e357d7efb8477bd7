// Demonstrations and recordings: their dialogs, progress, results and failures.

import { sendCommand, showToast } from "./commands.js?token={{token}}";
import { createElement, openFormDialog, query, setIndicator, setMessage } from "./dom.js?token={{token}}";
import { capitalise, formatElapsed, formatSensors } from "./format.js?token={{token}}";
import { describeSensorProblems, partitionSensors } from "./sensors.js?token={{token}}";

const COUNTDOWN_S = 3;
const VIBRATION_MS = 200;
const PHASE_TITLES = { starting: "Get ready", countdown: "Get ready", demonstrating: "Keep at it", learning: "Learning" };
const JOB_TITLES = { teach: "Demonstration", record: "Recording" };
const INSTRUCTIONS = {
  activity: "After a countdown, do it the way you usually do. A known name adds to that activity.",
  gesture: "After a countdown, repeat the movement five times, and pause for a second after every repetition.",
};

const pendingJobIds = new Set();
let previousPhase;
let previousRepetitionCount;
let renderedFailureIds;

const isRunning = (job) => Boolean(job && !job.outcome);
const isGestureSelected = () => query("#teach-dialog [value=gesture]").checked;

export function renderJobs(status) {
  const { teach: teachJob, record: recordJob } = status.jobs;
  const failureIds = status.job_failures.map((failure) => failure.id);
  for (const job of [teachJob, recordJob].filter(Boolean)) {
    if (!job.outcome) pendingJobIds.add(job.id);
    else if (pendingJobIds.delete(job.id) && !failureIds.includes(job.id)) showToast(job.outcome);
  }
  if (String(failureIds) !== renderedFailureIds) {
    query("#job-failures").replaceChildren(...status.job_failures.map(createFailureRow).reverse());
    renderedFailureIds = String(failureIds);
  }
  renderRecording(recordJob);
  renderDemonstration(teachJob, status.demonstration_limits.repetitions);

  const [minSeconds, maxSeconds] = [Math.ceil(status.demonstration_limits.min_s), Math.floor(status.demonstration_limits.max_s)];
  Object.assign(query("#teach-dialog [name=seconds]"), { min: minSeconds, max: maxSeconds });
  query("#seconds-range").textContent = `(${minSeconds} to ${maxSeconds})`;
  query("#teach").disabled = !renderSensorChoice(query("#teach-dialog"), getJobSensors("teach", status));
  const canRecord = renderSensorChoice(query("#record-dialog"), getJobSensors("record", status));
  query("#record").disabled = !canRecord && !isRunning(recordJob);
}

/** While offline, the state of a job is unknown. */
export function clearJobs() {
  renderRecording(null);
  query("#demonstration").close();
  query("#teach").disabled = query("#record").disabled = true;
}

export function openTeachDialog(getStatus) {
  query("#teach-dialog .choices").onchange = renderTeachFields;
  renderTeachFields();
  openFormDialog(query("#teach-dialog"), ({ label, seconds }) => {
    const typeFields = isGestureSelected() ? { gesture: true } : { seconds: Number(seconds) };
    startJob("teach", getStatus(), { label, ...typeFields, countdown_s: COUNTDOWN_S });
  });
}

function renderTeachFields() {
  const isGesture = isGestureSelected();
  query("#teach-instructions").textContent = INSTRUCTIONS[isGesture ? "gesture" : "activity"];
  query("#seconds-field").hidden = query("#seconds-field input").disabled = isGesture;
  query("#teach-dialog [name=label]").placeholder = isGesture ? "nod" : "watering plants";
  query("#teach-dialog [name=label]").setAttribute("list", isGesture ? "gestures" : "classes");
}

export function toggleRecording(getStatus) {
  if (isRunning(getStatus().jobs.record)) return stopJob("record");
  openFormDialog(query("#record-dialog"), ({ label, subject }) =>
    startJob("record", getStatus(), { label: label.trim() || null, subject: subject.trim() || null }),
  );
}

export const stopJob = (jobName) => sendCommand("stop", { job: jobName });

async function startJob(jobName, status, fields) {
  // An empty list means all sensors, so a recording also gets a lost sensor if it reconnects.
  const sensors = jobName === "teach" ? getJobSensors(jobName, status).available : [];
  const response = await sendCommand(jobName, { ...fields, sensors, detach: true });
  if (response) pendingJobIds.add(response.facts.id);
}

function getJobSensors(jobName, status) {
  const { available, lost } = partitionSensors(status);
  const isUsed = (name) => jobName === "record" || isGestureSelected() || status.demonstration_limits.sensors.includes(name);
  // A recording also stores the readings of a faulty sensor.
  const isUsable = (name) => available.includes(name) && (jobName === "record" || !status.sensors[name].fault);
  const names = [...available, ...lost].filter(isUsed);
  return { available: names.filter(isUsable), notices: describeSensorProblems(status, names.filter((name) => !isUsable(name))) };
}

/** Tell the user in `dialog` which sensors are lost or faulty. Return whether the job can start. */
function renderSensorChoice(dialog, { available, notices }) {
  const isPartial = available.length > 0 && notices.length > 0;
  setMessage(dialog.querySelector(".sensor-notice"), notices.join(" "));
  const button = dialog.querySelector("[value=confirm]");
  setMessage(button, isPartial ? `Start with ${formatSensors(available)} only` : "Start");
  button.disabled = !available.length;
  return !button.disabled;
}

function createFailureRow({ id, job, label, message }) {
  const startTime = new Date(id / 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const title = createElement("b", JOB_TITLES[job], ...(label ? [" of ", createElement("q", createElement("bdi", label))] : []), ` failed (${startTime})`);
  const button = createElement("button", "Dismiss");
  button.onclick = () => sendCommand("dismiss", { id });
  return createElement("li", createElement("p", title, capitalise(message)), button);
}

function renderRecording(job) {
  setMessage(query("#recording"), isRunning(job) && `REC ${formatElapsed(job.elapsed_s)}`);
  setMessage(query("#record"), isRunning(job) ? "Stop" : "Record");
  query("#record").classList.toggle("danger", isRunning(job));
}

function renderDemonstration(job, targetRepetitionCount) {
  // The wearer is performing the activity, and may not be watching the screen.
  const hasPhaseChanged = previousPhase && job?.phase !== previousPhase;
  if (hasPhaseChanged && ["demonstrating", "done"].includes(job?.phase)) navigator.vibrate?.(VIBRATION_MS);
  if (job?.repetitions > previousRepetitionCount) navigator.vibrate?.(VIBRATION_MS / 2);
  [previousPhase, previousRepetitionCount] = [job?.phase, job?.repetitions ?? 0];
  if (!isRunning(job)) return query("#demonstration").close();
  if (!query("#demonstration").open) query("#demonstration").showModal();
  const remainingS = Math.max(job.seconds - job.elapsed_s, 0);
  const isCounting = job.phase === "demonstrating" && job.repetitions !== null;
  query("#demonstration-phase").textContent = isCounting ? "Repeat, with pauses" : PHASE_TITLES[job.phase];
  const countText = `${job.repetitions} of ${targetRepetitionCount} repetitions`;
  setMessage(query("#repetition-count"), isCounting && (job.repetitions < targetRepetitionCount ? countText : "Stay still to finish."));
  query("#demonstration-label").textContent = job.label;
  query("#demonstration-ring span").textContent = isCounting ? job.repetitions : Math.ceil(remainingS) || "…";
  const fraction = isCounting ? job.repetitions / targetRepetitionCount : 1 - remainingS / job.seconds;
  if (job.phase === "demonstrating") setIndicator(query("#demonstration-ring"), "var(--accent)", fraction);
  else setIndicator(query("#demonstration-ring"), "var(--warning)", 1);
}
