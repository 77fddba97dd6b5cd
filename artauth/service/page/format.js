// Text for values in the service's replies.

export const formatSentence = (text) => text[0].toUpperCase() + text.slice(1) + (/[.?!]$/.test(text) ? "" : ".");
export const formatArtist = (label) => label?.replaceAll("_", " ");
export const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const formatTime = (text) => new Date(text).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });

/** Return `fraction` as a percentage that never rounds to certainty. */
export function formatPercent(fraction) {
  if (fraction >= 0.995) return ">99%";
  if (fraction < 0.005) return "<1%";
  return `${Math.round(100 * fraction)}%`;
}

/** Return the address of a screen. Its parameters are in a query, which can hold any id. */
export function formatAddress(screen, parameters = {}) {
  const entries = Object.entries(parameters).filter(([, value]) => value !== undefined && value !== null && value !== "");
  return `#/${screen}${entries.length ? "?" : ""}${new URLSearchParams(entries)}`;
}
