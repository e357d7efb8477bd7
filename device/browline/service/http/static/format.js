// Text formatting.

export const SENSOR_TITLES = { camera: "Camera", imu: "IMU" };

export const formatSensors = (names) => names.map((name) => (name === "imu" ? "IMU" : name)).join(" and ");
export const formatCount = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
export const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;
export const formatTime = (unixMs) => new Date(unixMs).toLocaleTimeString();
export const formatElapsed = (seconds) => `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;

/** The service's messages start in lower case. */
export const capitalise = (message) => message[0].toUpperCase() + message.slice(1);

export function formatDuration(seconds) {
  const minutes = Math.round(seconds / 60);
  if (seconds < 90) return `${Math.round(seconds)} s`;
  return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}
