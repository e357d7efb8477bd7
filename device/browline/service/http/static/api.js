// HTTP requests to the service.

const TOKEN = new URLSearchParams(location.search).get("token");
const GET_TIMEOUT_MS = 5_000;
const POST_TIMEOUT_MS = 60_000;

/** Send a POST if `body` is given, else a GET. An error response throws an Error with its HTTP `status`. */
export async function sendRequest(path, body) {
  const response = await fetch(`api/${path}`, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: { Authorization: `Bearer ${TOKEN}` },
    signal: AbortSignal.timeout(body ? POST_TIMEOUT_MS : GET_TIMEOUT_MS),
  });
  if (!response.ok) throw Object.assign(new Error((await response.json()).error), { status: response.status });
  return response;
}

export const fetchJson = async (path, body) => (await sendRequest(path, body)).json();

export const getErrorMessage = (error) => (error.status ? error.message : "The glasses cannot be reached.");

/** Call `update` while the page is visible. Calls never overlap, so a slow connection builds no queue. */
export async function startPolling(intervalMs, update, handleError) {
  for (;;) {
    if (!document.hidden) await update().catch(handleError);
    await new Promise((resolve) => setTimeout(resolve, intervalMs));
  }
}
