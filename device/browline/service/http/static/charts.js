// Canvas drawing of the IMU traces and the day's timeline.

import { getThemeValue } from "./dom.js?token={{token}}";

const AXES = ["x", "y", "z"];
const MAX_SAMPLE_GAP_S = 0.15;
const MINUTE_MS = 60_000;
const TICK_INTERVALS_MINUTES = [1, 2, 5, 10, 15, 30, 60, 120, 180, 360];
const MIN_TICK_SPACING_PX = 70;

/** Clear `canvas` and match it to the screen's pixel density. The context's unit is the CSS pixel. */
function resetCanvas(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  return { context, width, height };
}

/** Plot three columns of `samples`, from `firstColumn`; column 0 is the time. Return the y-axis limit. */
export function drawTraces(canvas, samples, { firstColumn, minAxisLimit, durationS }) {
  const { context, width, height } = resetCanvas(canvas);
  const magnitudes = samples.flatMap((sample) => sample.slice(firstColumn, firstColumn + AXES.length).map(Math.abs));
  const axisLimit = Math.max(minAxisLimit, ...magnitudes);
  context.fillStyle = getThemeValue("surface");
  context.fillRect(0, height / 2, width, 1);
  Object.assign(context, { lineWidth: 1.5, lineJoin: "round" });
  AXES.forEach((axis, axisIndex) => {
    context.beginPath();
    samples.forEach((sample, index) => {
      const value = sample[firstColumn + axisIndex];
      if (value === null) return;
      const x = width * (1 + (sample[0] - samples.at(-1)[0]) / durationS);
      const y = height / 2 - (value / axisLimit) * (height / 2 - 2);
      const isAfterGap = index === 0 || sample[0] - samples[index - 1][0] > MAX_SAMPLE_GAP_S;
      context[isAfterGap ? "moveTo" : "lineTo"](x, y);
    });
    context.strokeStyle = getThemeValue(axis);
    context.stroke();
  });
  return axisLimit;
}

/** Draw `entries` from the first one's start until `nowMs`. */
export function drawTimeline(canvas, entries, nowMs) {
  const { context, width, height } = resetCanvas(canvas);
  const barHeight = height - 20;
  const startMs = Math.min(entries[0]?.startMs ?? nowMs, nowMs - MINUTE_MS);
  const toX = (timeMs) => (width * (timeMs - startMs)) / (nowMs - startMs);

  const isWideEnough = (minutes) => toX(startMs + minutes * MINUTE_MS) > MIN_TICK_SPACING_PX;
  const tickIntervalMs = MINUTE_MS * (TICK_INTERVALS_MINUTES.find(isWideEnough) ?? TICK_INTERVALS_MINUTES.at(-1));
  Object.assign(context, { font: "11px system-ui, sans-serif", textAlign: "center", fillStyle: getThemeValue("muted") });
  for (let tickMs = new Date(startMs).setHours(0, 0, 0, 0); tickMs <= nowMs; tickMs += tickIntervalMs) {
    if (tickMs < startMs) continue;
    const label = new Date(tickMs).toLocaleTimeString([], { hour: "numeric", minute: "2-digit" });
    const halfWidth = context.measureText(label).width / 2;
    context.fillRect(toX(tickMs), barHeight + 2, 1, 4);
    context.fillText(label, Math.min(Math.max(toX(tickMs), halfWidth), width - halfWidth), height - 2);
  }

  context.beginPath();
  context.roundRect(0, 0, width, barHeight, 8);
  context.clip();
  context.fillStyle = getThemeValue("surface");
  context.fill();
  for (const entry of entries) {
    context.fillStyle = entry.colour;
    context.fillRect(toX(entry.startMs), 0, Math.max(toX(entry.endMs) - toX(entry.startMs), 0.5), barHeight);
  }
}
