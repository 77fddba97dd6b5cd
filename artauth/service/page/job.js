// Submit a job, and show its progress and then its table of results.
import { sendRequest } from "./api.js";
import { createCheckLink } from "./check.js";
import { createBadge, createButton, createElement, createHeading, createNote, createPanel, createRow, createTable } from "./dom.js";
import { formatAddress, formatSentence, formatTime } from "./format.js";
import { navigateTo, reloadScreen } from "./navigation.js";
import { TaskArea, createDownloadButton } from "./task.js";
import { createWorkLink } from "./works.js";

const POLL_INTERVAL_MS = 700;
/** A badge for each outcome of a shipment's row, in the table's order. */
const OUTCOMES = {
  damaged: ["Damage found", "failure"],
  "other-work": ["Another work", "failure"],
  retake: ["Retake the photograph"],
  "not-checked": ["Not checked"],
  "condition-only": ["No damage seen, identity not proved"],
  intact: ["Same object, no damage seen", "success"],
};
export const JOB_TITLES = { shipment: "Loan check", enrolment: "Enrolment" };
export const STATE_TITLES = { uploading: "Waiting for files", queued: "Queued", running: "Running", done: "Done", failed: "Failed", cancelled: "Cancelled" };

/** Upload `files` one at a time as a job of `kind`, and open its screen. */
export async function submitJob(kind, files, fields, { signal, onprogress }) {
  // The service takes a repeated name for a retry, and would wait for one more file.
  const names = files.map((file) => file.name);
  const repeatedName = names.find((name, index) => names.indexOf(name) < index);
  if (repeatedName) throw Object.assign(new Error(`two files are named ${repeatedName}; rename one, and choose them again`), { status: 422 });
  const { id } = await sendRequest("jobs", { signal, form: { kind, file_count: files.length, ...fields } });
  try {
    for (const [index, file] of files.entries()) {
      await sendRequest(`jobs/${id}/files`, { signal, form: { files: file }, onprogress: (fraction) => onprogress((index + fraction) / files.length) });
    }
  } catch (error) {
    sendRequest(`jobs/${id}`, { method: "DELETE" }).catch(() => {}); // Otherwise it expires.
    throw error;
  }
  navigateTo(formatAddress("job", { id }));
}

export async function renderJobScreen({ parameters, signal }) {
  const path = `jobs/${encodeURIComponent(parameters.id)}`;
  const job = await sendRequest(path, { signal });
  const heading = [createHeading(JOB_TITLES[job.kind] ?? "Job"), createNote(`Submitted by ${job.submitted_by}, ${formatTime(job.submitted)}.`)];
  if (job.state === "failed") return [heading, createElement("p", { className: "error" }, formatSentence(job.error))];
  if (job.state === "cancelled") return [heading, createNote("It was cancelled. Anything that it had already recorded is kept.")];
  if (job.state !== "done") return [heading, createProgressView(path, signal), job.state === "uploading" && createNote("If its upload was interrupted, cancel it and choose the files again.")];
  const result = await sendRequest(`${path}/result`, { signal });
  const skippedRows = result.skipped.map(({ file, reason }) => [file, formatSentence(reason)]);
  return [
    heading,
    job.kind === "shipment" ? renderShipment(result, path, signal) : renderEnrolment(result),
    skippedRows.length > 0 && createPanel("Files that were not used", createTable(["File", "Why"], skippedRows)),
  ];
}

function createProgressView(path, signal) {
  const [pollArea, cancelArea] = [new TaskArea(signal), new TaskArea(signal)];
  const status = createElement("p", { role: "status" });
  pollArea.run("Working", async ({ signal: pollSignal, onprogress }) => {
    for (;;) {
      const { state, progress } = await sendRequest(path, { signal: pollSignal });
      if (["done", "failed", "cancelled"].includes(state)) return reloadScreen();
      status.textContent = state === "queued" ? STATE_TITLES[state] : `${progress.stage}: ${progress.done} of ${progress.total}`;
      if (state !== "queued") onprogress(progress.done / progress.total);
      await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
    }
  });
  const cancelJob = () => cancelArea.run("Cancelling", (options) => sendRequest(path, { ...options, method: "DELETE" }).then(reloadScreen));
  return [pollArea.element, status, createNote("You can leave this page, and come back."), createButton("Cancel", cancelJob), cancelArea.element];
}

function renderShipment({ rows, missing_areas: missingAreas }, path, signal) {
  const listCells = (row) => [
    row.check ? createCheckLink(row.work, row.check, row.image) : row.image,
    row.work && createWorkLink(row.work),
    row.area,
    [createBadge(...OUTCOMES[row.outcome]), row.outcome === "damaged" && row.verdict !== "match" && createBadge("Identity not confirmed"), row.reason && createNote(formatSentence(row.reason))],
  ];
  const rankOutcome = (row) => Object.keys(OUTCOMES).indexOf(row.outcome);
  const missingRows = missingAreas.map(({ work, area }) => [createWorkLink(work), area]);
  return [
    createRow(createDownloadButton("Download the PDF report", "shipment.pdf", `${path}/files/report.pdf`, { signal })),
    createTable(["Photograph", "Work", "Area", "Result"], rows.toSorted((first, second) => rankOutcome(first) - rankOutcome(second)).map(listCells)),
    missingRows.length > 0 && createPanel("Areas that were not photographed", createTable(["Work", "Area"], missingRows)),
  ];
}

function renderEnrolment({ rows }) {
  const listCells = ({ image, work, area, flags, quality_issue: issue }) => [
    image,
    createWorkLink(work),
    area,
    [
      flags.length ? createBadge("Flagged", "failure") : createBadge("Enrolled", "success"),
      [...flags.map((flag) => flag.detail), issue].filter(Boolean).map((text) => createNote(formatSentence(text))),
    ],
  ];
  return createTable(["Photograph", "Work", "Area", "Result"], rows.map(listCells));
}
