// "Check a loan": submit one work's photographs, or a whole shipment.
import { sendRequest } from "./api.js";
import { createElement, createField, createFilePicker, createForm, createHeading, createLink, createNote, createPanel, createTable, createWidthField } from "./dom.js";
import { recallFiles, rememberFiles } from "./files.js";
import { formatAddress, formatCount, formatTime } from "./format.js";
import { JOB_TITLES, STATE_TITLES, submitJob } from "./job.js";
import { saveState } from "./navigation.js";
import { TaskArea, startTask } from "./task.js";

export async function renderLoanScreen({ parameters, user, signal }) {
  return [
    createHeading("Check a loan"),
    user.can_write ? createSubmissionPanel(parameters.work, await recallFiles(), signal) : createNote("A check goes on the work's record, so it needs an API key that can write."),
    createPanel("Your recent jobs", startTask(signal, "Loading", listJobs)),
  ];
}

function createSubmissionPanel(workId, files, signal) {
  // Back restores the form, so that the same check can be repeated with another field.
  const { work = workId, width_cm: widthCm } = history.state?.fields ?? {};
  const uploadArea = new TaskArea(signal);
  const selection = createElement("p", { className: "note", role: "status" });
  const selectFiles = (chosenFiles) => {
    files = chosenFiles;
    uploadArea.clear();
    selection.textContent = files.length === 1 ? files[0].name : `${formatCount(files.length, "file")} chosen`;
  };
  const submitFiles = (fields) => {
    const submittedFiles = files;
    saveState({ filesId: rememberFiles(files), fields });
    if (files.length) uploadArea.run("Uploading", (options) => submitJob("shipment", submittedFiles, fields, options));
    else selection.textContent = "Choose the photographs first.";
  };
  const hint = "Drop them here, or choose files. A spreadsheet among them can name each one's work.";
  const form = createForm(
    submitFiles,
    createFilePicker("Choose the photographs", selectFiles, { multiple: true, hint }),
    selection,
    createWorkField(work, signal),
    createWidthField(widthCm),
    createElement("button", {}, "Check"),
  );
  form.oninput = () => uploadArea.clear(); // A retry would send the previous work and width.
  if (files.length) selectFiles(files);
  return createPanel("A work or a shipment", form, uploadArea.element);
}

/** Return a field that suggests enrolled works as the user types. */
function createWorkField(workId, signal) {
  const field = createField("Work", "work", { value: workId, maxLength: 1000, placeholder: "Leave empty to identify each" });
  const [input, suggestions] = [field.control, new TaskArea(signal)];
  input.setAttribute("list", "work-suggestions");
  input.oninput = () =>
    suggestions.run("Searching", async (options) => {
      const { works } = await sendRequest("works", { ...options, query: { search: input.value, limit: 10 } });
      return createElement("datalist", { id: "work-suggestions" }, works.map(({ work, title }) => createElement("option", { value: work }, title)));
    });
  suggestions.element.hidden = true;
  return [field, suggestions.element];
}

async function listJobs(options) {
  const jobs = (await sendRequest("jobs", options)).filter(({ kind }) => kind in JOB_TITLES);
  const rows = jobs.map((job) => [
    createLink(formatAddress("job", { id: job.id }), formatTime(job.submitted)),
    `${JOB_TITLES[job.kind]}, ${formatCount(job.file_count, "file")}`,
    STATE_TITLES[job.state],
  ]);
  return rows.length ? createTable(["Submitted", "What", "State"], rows) : createNote("None in the last week.");
}
