// Entry point: polls the service and binds the buttons. The service fills in the token of each import URL.

import { fetchJson, startPolling } from "./api.js?token={{token}}";
import { confirmUndo, updateClasses } from "./classes.js?token={{token}}";
import { hideToast } from "./commands.js?token={{token}}";
import { showEarlierEntries, updateDiary } from "./diary.js?token={{token}}";
import { query } from "./dom.js?token={{token}}";
import { clearJobs, openTeachDialog, renderJobs, stopJob, toggleRecording } from "./jobs.js?token={{token}}";
import { clearCamera, clearTraces, updateCamera, updateTraces } from "./sensors.js?token={{token}}";
import { renderOffline, renderStatus } from "./status.js?token={{token}}";

let status = null; // null while offline

const getStatus = () => status;

async function updateStatus() {
  status = await fetchJson("status");
  renderStatus(status);
  renderJobs(status);
  setOffline(false);
}

function handleStatusError(error) {
  status = null;
  renderOffline(error);
  clearJobs();
  setOffline(true);
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

function setOffline(isOffline) {
  query("#undo").disabled = query("main").inert = query("#job-failures").inert = isOffline;
}

query("#teach").onclick = () => openTeachDialog(getStatus);
query("#record").onclick = () => toggleRecording(getStatus);
query("#undo").onclick = confirmUndo;
query("#demonstration-stop").onclick = () => stopJob("teach");
query("#more-entries").onclick = showEarlierEntries;
query("#toast").onclick = hideToast;

await updateStatus().catch(handleStatusError);
startPolling(400, updateStatus, handleStatusError);
startPolling(125, () => updateCamera(status), clearCamera);
startPolling(200, () => updateTraces(status), clearTraces);
startPolling(400, async () => status && updateClasses(status), reportError);
startPolling(5000, async () => status && updateDiary(status), reportError);
