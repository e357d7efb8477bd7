// Activity colours. They depend only on the service's data, so they are the same after a reload.

import { getThemeValue } from "./dom.js?token={{token}}";

const FIRST_HUE = 172;
const GOLDEN_ANGLE = 137.508;
// Golden-angle hues are closest 5, 8 and 13 indices apart, which a cycle of three separates by lightness.
const LIGHTNESS_OFFSETS = [0, 0.12, -0.12];

/** Return the classes and the groups of the model, in the order that assigns their colours. */
export const listActivities = (status) => [...status.classes, ...Object.keys(status.groups)];

/** Return a function that maps an activity to its colour. `activities` may contain duplicates. */
export function createPalette(activities) {
  const indices = new Map([...new Set(activities)].map((activity, index) => [activity, index]));
  const baseLightness = Number(getThemeValue("lightness"));
  return (activity) => {
    const index = indices.get(activity) ?? indices.size;
    const lightness = baseLightness + LIGHTNESS_OFFSETS[index % LIGHTNESS_OFFSETS.length];
    return `oklch(${lightness.toFixed(2)} 0.15 ${((FIRST_HUE + index * GOLDEN_ANGLE) % 360).toFixed(1)})`;
  };
}
