// One work: its areas, references, flags and timeline.
import { fetchPictureUrl, formatWorkPath, sendRequest } from "./api.js";
import { createCheckLink } from "./check.js";
import { createBadge, createButton, createElement, createField, createHeading, createLink, createNote, createPanel, createRow, createTable, promptUser } from "./dom.js";
import { formatAddress, formatArtist, formatSentence, formatTime } from "./format.js";
import { reloadScreen } from "./navigation.js";
import { TaskArea, createDownloadButton } from "./task.js";
import { Viewer, loadImage } from "./viewer.js";
import { createReferenceThumbnail } from "./works.js";

/** Return a button that asks for a reason and `fields`, sends them to `path`, and reloads. */
function createActionButton(label, subject, path, { signal, method, fields = [] }) {
  const area = new TaskArea(signal);
  const runAction = async () => {
    const form = await promptUser(`${label}: ${subject}`, label, fields, createField("Reason", "reason", { required: true, maxLength: 1000 }));
    if (!form) return;
    area.run("Saving", async (options) => {
      await sendRequest(path, { ...options, method, ...(method === "DELETE" ? { query: form } : { form }) });
      reloadScreen();
    });
  };
  return createElement("div", {}, createButton(label, runAction, { "aria-label": `${label}: ${subject}` }), area.element);
}

export async function renderWorkScreen({ parameters, user, signal }) {
  const path = formatWorkPath("works", parameters.id ?? "");
  const work = await sendRequest(path, { signal });
  const viewerArea = new TaskArea(signal);
  const showReference = (reference) => viewerArea.run("Loading the picture", (options) => renderReference(work, reference, options));
  const activeReferences = work.references.filter((reference) => !reference.withdrawn);
  const mainReference = activeReferences.findLast(({ area }) => area?.toLowerCase() === "overview") ?? activeReferences.at(-1);
  if (mainReference) showReference(mainReference);
  const details = [formatArtist(work.artist), work.title && work.work, ...Object.entries(work.metadata).map((entry) => entry.join(": "))];
  const canChange = user.can_write && !work.withdrawn;
  const createItem = (reference) => createReferenceItem(reference, { canChange, showReference, signal });
  return [
    createHeading(work.title ?? work.work),
    createNote(details.filter(Boolean).join(" · "), work.withdrawn && createBadge("Withdrawn")),
    createRow(
      canChange && createLink(formatAddress("loan", { work: work.work }), "Check this work"),
      canChange && createLink(formatAddress("enrol", { work: work.work }), "Add photographs"),
      createDownloadButton("Download the condition report", `${work.work}.pdf`, formatWorkPath("reports", work.work), { signal }),
      canChange && createActionButton("Withdraw the work", work.work, path, { signal, method: "DELETE" }),
      user.can_write && work.withdrawn && createActionButton("Restore the work", work.work, `${path}/restore`, { signal }),
    ),
    createElement("div", { className: "columns" }, viewerArea.element, createPanel("References", createElement("ul", { className: "references" }, work.references.map(createItem)))),
    createPanel("Timeline", createTable(["When", "Who", "What", "Condition"], work.timeline.toReversed().map((event) => listEventCells(work, event)))),
  ];
}

async function renderReference(work, reference, options) {
  const url = await fetchPictureUrl(`${formatWorkPath("references", work.work)}/${reference.sha256}/picture`, options);
  const viewer = new Viewer(await loadImage(url, reference.image), { width: reference.width, height: reference.height, mmPerPx: reference.mm_per_px });
  for (const { placement, area, image, sha256, withdrawn } of work.references) {
    if (!withdrawn && placement?.overview_sha256 === reference.sha256) viewer.setShape(sha256, placement.outline, { className: "region", label: area ?? image });
  }
  return [viewer.element, createNote(reference.area ?? reference.image)];
}

function createReferenceItem(reference, { canChange, showReference, signal }) {
  const { work, sha256, image, area, flags, withdrawn } = reference;
  const createAction = (label, action, fields) => createActionButton(label, image, `${formatWorkPath("references", work)}/${sha256}/${action}`, { signal, fields });
  const actions = withdrawn
    ? [createAction("Restore", "restore")]
    : [
        createAction("Withdraw", "withdraw"),
        createAction("Move", "move", createField("Number of the right work", "to_work", { required: true, maxLength: 1000 })),
        flags.length > 0 && createAction("Resolve the flag", "resolve"),
      ];
  const captured = reference.captured ? `, photographed ${reference.captured}` : "";
  const description = createElement(
    "div",
    {},
    createElement("b", {}, area ?? image),
    withdrawn && createBadge("Withdrawn"),
    createNote(`${image}${captured}. Enrolled by ${reference.enrolled_by}, ${formatTime(reference.enrolled_at)}.`),
    flags.map((flag) => createElement("p", { className: "error" }, `Flagged: ${flag.detail}.`)),
    createRow(createButton("View", () => showReference(reference), { "aria-label": `View: ${image}` }), canChange && actions),
  );
  return createElement("li", {}, createReferenceThumbnail(work, sha256, signal), description);
}

function listEventCells(work, { at, by, action, area, reference, detail, reason, check, condition }) {
  const summary = formatSentence([action.replaceAll("-", " "), area ?? reference, detail].filter(Boolean).join(": "));
  const what = [check ? createCheckLink(work.work, check, summary) : summary, reason && createNote(`Reason: ${reason}`)];
  return [formatTime(at), by, what, condition && describeCondition(condition)];
}

function describeCondition(condition) {
  const formatSize = (name, millimeters, pixels, suffix) =>
    pixels > 0 && `${name} ${millimeters ? `${millimeters.toFixed(1)} mm` : `${Math.round(pixels)} px`}${suffix}`;
  const parts = [
    condition.crack_density !== null && `crack density ${(100 * condition.crack_density).toFixed(1)}%`,
    formatSize("damaged area", condition.damaged_area_mm2, condition.damaged_area_px, "²"),
    formatSize("new cracks", condition.new_crack_length_mm, condition.new_crack_length_px, ""),
  ];
  return parts.filter(Boolean).join(", ");
}
