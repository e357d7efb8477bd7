// The camera view and the IMU traces. Both are cleared when their data stops. `status` is null while offline.

import { fetchJson, sendRequest } from "./api.js?token={{token}}";
import { drawTraces } from "./charts.js?token={{token}}";
import { query } from "./dom.js?token={{token}}";
import { formatSensors } from "./format.js?token={{token}}";

const TRACE_DURATION_S = 8;
const PLOTS = [
  { selector: "#accel", firstColumn: 1, minAxisLimit: 12, decimalCount: 0, unit: "m/s²" },
  { selector: "#gyro", firstColumn: 4, minAxisLimit: 0.5, decimalCount: 1, unit: "rad/s" },
];

let samples = [];
let samplesPid;

/** Return the sorted names of the sensors that are, and are not, delivering data. */
export function partitionSensors(status) {
  const names = Object.keys(status?.sensors ?? {}).sort();
  const isLost = (name) => ["lost", "stopped"].includes(status.sensors[name].state);
  return { available: names.filter((name) => !isLost(name)), lost: names.filter(isLost) };
}

/** Return a sentence for every sensor in `names` that is lost or has a fault. */
export function describeSensorProblems(status, names) {
  const { lost } = partitionSensors(status);
  return names
    .filter((name) => lost.includes(name) || status.sensors[name].fault)
    .map((name) => `The ${formatSensors([name])} is not ${lost.includes(name) ? "delivering" : `used: ${status.sensors[name].fault}`}.`);
}

export function clearCamera() {
  query("#camera-view").classList.add("no-video");
}

export async function updateCamera(status) {
  const response = partitionSensors(status).available.includes("camera") && (await sendRequest("camera.jpg"));
  if (response.status !== 200) return clearCamera();
  const image = await createImageBitmap(await response.blob());
  Object.assign(query("#camera"), { width: image.width, height: image.height }).getContext("2d").drawImage(image, 0, 0);
  image.close();
  query("#camera-view").classList.remove("no-video");
}

export function clearTraces() {
  samples = [];
  renderTraces();
}

export async function updateTraces(status) {
  if (!partitionSensors(status).available.includes("imu")) return clearTraces();
  if (samplesPid !== status.pid) [samples, samplesPid] = [[], status.pid]; // a new process may have a new time origin
  const newSamples = await fetchJson(samples.length ? `imu?after=${samples.at(-1)[0]}` : "imu");
  samples = [...samples, ...newSamples].filter(([timeS], _, all) => timeS > all.at(-1)[0] - TRACE_DURATION_S);
  renderTraces();
}

function renderTraces() {
  query("#no-imu").hidden = samples.length > 0;
  for (const plot of PLOTS) {
    const axisLimit = drawTraces(query(plot.selector), samples, { ...plot, durationS: TRACE_DURATION_S });
    const caption = `±${axisLimit.toFixed(plot.decimalCount)} ${plot.unit}`;
    query(`${plot.selector} + figcaption span`).textContent = samples.length ? caption : "";
  }
}
