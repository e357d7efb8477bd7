// Today's timeline, totals and list of entries.

import { fetchJson } from "./api.js?token={{token}}";
import { drawTimeline } from "./charts.js?token={{token}}";
import { createPalette, listActivities } from "./colours.js?token={{token}}";
import { createElement, createRow, query, renderBars, setMessage } from "./dom.js?token={{token}}";
import { formatDuration, formatTime } from "./format.js?token={{token}}";

const EXTRA_ROW_COUNT = 50;

let entries = [];
let maxRowCount = 5;

export async function updateDiary(status) {
  let day, readError;
  try {
    day = await fetchJson("diary");
  } catch (error) {
    if (error.status !== 400) return; // the status poll reports connection errors
    [day, readError] = [{ entries: [], totals_s: {}, now: Date.now() / 1000 }, error.message];
  }
  setMessage(query("#diary-error"), readError ?? status.diary.error);
  setMessage(query("#diary-notice"), status.diary.notice);
  query("#totals").hidden = query("#csv").hidden = Boolean(readError);

  // Activities that are no longer classes take the colours after those of its classes.
  const getColour = createPalette([...listActivities(status), ...day.entries.map((entry) => entry.activity)]);
  const totals = Object.entries(day.totals_s).sort((first, second) => second[1] - first[1]);
  const bars = totals.map(([label, seconds]) => {
    return { label, colour: getColour(label), fraction: seconds / (totals[0][1] || 1), valueText: formatDuration(seconds) };
  });
  renderBars(query("#totals"), bars);
  entries = day.entries.map((entry) => {
    return { ...entry, colour: getColour(entry.activity), startMs: Date.parse(entry.start), endMs: Date.parse(entry.end) };
  });
  drawTimeline(query("#timeline"), entries, day.now * 1000);
  renderEntries();
}

export function showEarlierEntries() {
  maxRowCount += EXTRA_ROW_COUNT;
  renderEntries();
}

function renderEntries() {
  const rows = entries.slice(-maxRowCount).map(({ activity, colour, startMs, endMs, seconds }) => {
    const timeRange = `${formatTime(startMs)} – ${formatTime(endMs)}`;
    return createRow(activity, colour, timeRange, createElement("span", formatDuration(seconds)));
  });
  query("#entries").replaceChildren(...rows.reverse());
  query("#more-entries").hidden = entries.length <= maxRowCount;
}
