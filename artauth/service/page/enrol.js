// Enrol one work's photographs, or a spreadsheet with its photographs.
import { formatWorkPath, ignoreNotFound, sendRequest } from "./api.js";
import { listFindings } from "./check.js";
import { createBadge, createButton, createElement, createField, createFilePicker, createForm, createHeading, createNote, createPanel, createWidthField, promptUser } from "./dom.js";
import { formatCount, formatSentence } from "./format.js";
import { submitJob } from "./job.js";
import { TaskArea, startTask } from "./task.js";
import { createWorkLink } from "./works.js";

export function renderEnrolScreen({ parameters, signal }) {
  const photographs = new Set();
  const list = createElement("ul", { className: "photographs" });
  const status = createElement("p", { className: "error", role: "alert" });
  const submitButton = createElement("button", {}, "Enrol");
  const addFiles = (files) => {
    status.textContent = "";
    for (const file of files) {
      const photograph = new PendingPhotograph(file, signal, () => photographs.delete(photograph));
      photographs.add(photograph);
      list.append(photograph.element);
    }
  };
  const enrolAll = async (fields) => {
    status.textContent = photographs.size ? "" : "Add a photograph first.";
    submitButton.disabled = true;
    for (const photograph of [...photographs]) if (photographs.has(photograph)) await photograph.enrol(fields);
    submitButton.disabled = false;
  };
  const workForm = createForm(
    enrolAll,
    createField("Inventory number", "work", { required: true, maxLength: 1000, value: parameters.work }),
    createField("Title", "title", { maxLength: 1000 }),
    createField("Artist", "artist", { maxLength: 1000 }),
    createField("Date of the photographs", "captured", { type: "date" }),
    createFilePicker("Add photographs", addFiles, { multiple: true, hint: "An overview, and sharp close-ups of the cracks" }),
    list,
    submitButton,
  );
  // A retry would send the previous fields, and so enrol under another work.
  workForm.oninput = () => photographs.forEach((photograph) => photograph.fields.disabled || photograph.outcome.clear());
  const jobArea = new TaskArea(signal);
  const enrolCatalog = (files) => jobArea.run("Uploading", async (options) => (await confirmBatch(files, options)) && submitJob("enrolment", files, {}, options));
  const hint = "Select them together. The spreadsheet needs a column of file names, and may have work, area, title, artist and date.";
  return [
    createHeading("Enrol a work"),
    createPanel("One work", workForm, status),
    createPanel("Many works", createFilePicker("Choose a spreadsheet and its photographs", enrolCatalog, { multiple: true, hint }), jobArea.element),
  ];
}

/** Return false if the user declines a batch, which may replace baselines unless nothing is enrolled. */
async function confirmBatch(files, options) {
  const { total } = await sendRequest("works", { ...options, query: { limit: 1 } });
  const warning = "A photograph of an area that is already enrolled will become its baseline. The earlier reference is kept, and any change goes on record.";
  return !total || promptUser(`Enrol ${formatCount(files.length, "file")}?`, "Enrol them", createElement("p", {}, warning));
}

/** A list item with one photograph's fields, quality and outcome. `onfinish` removes it from the queue. */
class PendingPhotograph {
  constructor(file, signal, onfinish) {
    Object.assign(this, { file, onfinish, outcome: new TaskArea(signal) });
    const removeItem = () => {
      onfinish();
      this.element.remove();
    };
    const [areaField, widthField] = [createField("Area", "", { placeholder: "overview, sky, …", maxLength: 200 }), createWidthField()];
    [this.areaInput, this.widthInput] = [areaField.control, widthField.control];
    this.widthInput.name = "";
    this.fields = createElement("fieldset", { "aria-label": file.name }, areaField, widthField, createButton("Remove", removeItem));
    const quality = startTask(signal, "Checking its quality", (options) => this.checkQuality(options));
    this.element = createElement("li", {}, createElement("b", {}, file.name), quality, this.fields, this.outcome.element);
  }

  async checkQuality(options) {
    const { issue } = await sendRequest("craquelure/quality", { ...options, form: { image: this.file } });
    if (!issue) return createBadge("Cracks are clear", "success");
    return [createBadge("Retake, unless it is the overview", "failure"), createNote(formatSentence(issue))];
  }

  enrol({ work, ...workFields }) {
    const fields = { ...workFields, area: this.areaInput.value || null, width_cm: this.widthInput.value || null };
    return this.outcome.run("Enrolling", async (options) => {
      let reference;
      this.fields.disabled = true;
      try {
        if (!(await this.confirmBaseline(work, fields.area, options))) return createNote(`${this.file.name} was not enrolled.`);
        reference = await sendRequest(`${formatWorkPath("works", work)}/references`, { ...options, form: { image: this.file, ...fields } });
      } finally {
        this.fields.disabled = Boolean(reference);
      }
      this.onfinish();
      return [
        createElement("p", {}, `${this.file.name} is ${reference.created ? "now" : "already"} a reference of `, createWorkLink(reference.work), "."),
        reference.flags.map((flag) => createElement("p", { className: "error" }, `Flagged: ${flag.detail}.`)),
      ];
    });
  }

  /** Return false if the photograph would replace an area's baseline, and the user declines. */
  async confirmBaseline(workId, area, options) {
    const path = formatWorkPath("works", workId);
    const work = await sendRequest(path, options).catch(ignoreNotFound);
    const references = work?.references.filter((reference) => !reference.withdrawn) ?? [];
    if (!references.length) return true;
    const verification = await sendRequest(`${path}/verify`, { ...options, form: { image: this.file }, query: { record: false } });
    const isAligned = verification.verdict === "match" || verification.damage === "found";
    const mayBeSameArea = (reference) => !(area && reference.area) && (area ?? reference.area)?.trim().toLowerCase() !== "overview";
    const baseline =
      references.findLast((reference) => area && reference.area?.toLowerCase() === area.trim().toLowerCase()) ??
      references.findLast((reference) => isAligned && reference.image === verification.reference && mayBeSameArea(reference));
    if (!baseline) return true;
    const findingCount = listFindings(verification).length;
    return promptUser(
      "Replace the baseline?",
      "Replace the baseline",
      createElement("p", {}, `${this.file.name} will become the latest reference of ${baseline.area ?? "the same area"}, after ${baseline.image}, which is kept.`),
      findingCount > 0 && createElement("p", { className: "error" }, `It shows ${formatCount(findingCount, "change")}, which will go on record.`),
    );
  }
}
