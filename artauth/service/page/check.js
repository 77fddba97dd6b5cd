// One stored check: step through its findings on the before-and-after viewer, and review each.
import { fetchPictureUrl, formatWorkPath, ignoreNotFound, sendRequest } from "./api.js";
import { createBadge, createButton, createElement, createField, createForm, createHeading, createLink, createNote, createPanel, createRow, setChildren } from "./dom.js";
import { formatAddress, formatCount, formatPercent, formatSentence, formatTime } from "./format.js";
import { saveState } from "./navigation.js";
import { TaskArea, createDownloadButton, startTask } from "./task.js";
import { Viewer, listCorners, loadImage } from "./viewer.js";
import { createWorkLink } from "./works.js";

const VERDICTS = { match: ["Same object", "success"], mismatch: ["Not the same object", "failure"], inconclusive: ["Identity not confirmed"] };
const DAMAGE_STATUSES = { none: ["No damage seen", "success"], found: ["Damage found", "failure"], "not-assessed": ["Damage not assessed"] };
const FINDING_MARGIN_PX = 6;

export const listFindings = (verification) => [...verification.new_cracks, ...verification.missing_cracks, ...verification.losses];
export const createCheckLink = (work, number, text) => createLink(formatAddress("check", { work, number }), text);
const createVerdictBadges = ({ verdict, damage }) => [createBadge(...VERDICTS[verdict]), createBadge(...DAMAGE_STATUSES[damage])];

function describeFinding({ kind, length_mm: lengthMm, length_px: lengthPx, area_mm2: areaMm2, area_px: areaPx }) {
  const [millimeters, pixels, suffix] = kind.endsWith("crack") ? [lengthMm, lengthPx, ""] : [areaMm2, areaPx, "²"];
  return formatSentence(`${kind.replace("-", " ")}, ${millimeters ? `${millimeters.toFixed(1)} mm` : `${Math.round(pixels)} px`}${suffix}`);
}

export async function renderCheckScreen({ parameters, user, signal }) {
  const path = `${formatWorkPath("checks", parameters.work ?? "")}/${Number(parameters.number)}`;
  const check = await sendRequest(path, { signal });
  const { verification } = check;
  const stepper = new FindingStepper(check, path, user, signal);
  const earlierFindings = verification.since_first ? listFindings(verification.since_first) : [];
  const summary = createPanel(
    "Result",
    createElement("p", {}, createVerdictBadges(verification)),
    verification.reason && createNote(formatSentence(verification.reason)),
    verification.damage !== "not-assessed" && createNote(`${formatPercent(verification.compared)} of the photograph was compared with ${verification.reference}.`),
    verification.not_assessed.length > 0 && createNote("Dashed boxes contain areas that could not be assessed."),
    earlierFindings.length > 0 && createNote(`Since the first reference: ${earlierFindings.map(describeFinding).join(" ")}`),
    createDownloadButton("Download the condition report", `${parameters.work}.pdf`, formatWorkPath("reports", parameters.work), { signal }),
  );
  const renderViewer = async (options) => {
    const viewer = await createCheckViewer(verification, path, options);
    stepper.attachViewer(viewer);
    return viewer.element;
  };
  return [
    createHeading(verification.image),
    createNote("Checked against ", createWorkLink(parameters.work), verification.area && `, ${verification.area},`, ` by ${check.by}, ${formatTime(check.at)}.`),
    createElement(
      "div",
      { className: "columns" },
      startTask(signal, "Aligning the pictures", renderViewer),
      createElement("div", {}, summary, stepper.findings.length > 0 && createPanel("Findings", stepper.element)),
    ),
  ];
}

async function createCheckViewer(verification, path, options) {
  const loadPicture = async (name, alt) => loadImage(await fetchPictureUrl(`${path}/${name}`, options), alt);
  const [photograph, before] = await Promise.all([
    loadPicture("photograph", "The photograph"),
    verification.damage !== "not-assessed" && loadPicture("reference", "The reference, aligned with the photograph").catch(ignoreNotFound),
  ]);
  const viewer = new Viewer(photograph, { before, mmPerPx: verification.mm_per_px });
  verification.not_assessed.forEach((box, index) => viewer.setShape(`unassessed ${index}`, listCorners(box), { className: "unassessed" }));
  for (const { number, x, y, width, height } of listFindings(verification)) {
    const margin = FINDING_MARGIN_PX;
    const corners = listCorners({ x: x - margin, y: y - margin, width: width + 2 * margin, height: height + 2 * margin });
    viewer.setShape(`finding ${number}`, corners, { className: "finding", label: String(number) });
  }
  if (before === null) viewer.element.append(createNote("Only the photograph is shown: its reference has moved, or cannot be aligned with it."));
  return viewer;
}

/** Shows one finding at a time. A review is saved for the finding that was shown when it was sent. */
class FindingStepper {
  #details = createElement("div", { "aria-live": "polite" });
  #form = createElement("div");

  constructor(check, path, user, signal) {
    Object.assign(this, { check, path, user, signal, findings: listFindings(check.verification) });
    const stepBy = (step) => this.showFinding((this.index + step + this.findings.length) % this.findings.length);
    const buttons = this.findings.length > 1 && createRow(createButton("Previous finding", () => stepBy(-1)), createButton("Next finding", () => stepBy(1)));
    this.saves = createElement("div");
    this.element = createElement("div", {}, this.#details, this.#form, this.saves, buttons);
    if (this.findings.length) this.showFinding(history.state?.findingIndex ?? 0);
  }

  attachViewer(viewer) {
    this.viewer = viewer;
    viewer.showBox(this.findings[this.index] ?? null);
  }

  showFinding(index) {
    this.index = index;
    saveState({ findingIndex: index });
    const finding = this.findings[index];
    this.viewer?.showBox(finding);
    this.renderDetails();
    const buttons = createRow(
      createElement("button", { name: "decision", value: "confirmed" }, "Confirm"),
      createElement("button", { name: "decision", value: "rejected", className: "secondary" }, "Reject"),
    );
    const noteField = createField("Note", "note", { required: true, maxLength: 1000 });
    // Enter would submit with the first button, and so confirm a finding that was to be rejected.
    noteField.onkeydown = (event) => event.key !== "Enter";
    setChildren(this.#form, this.user.can_write && createForm((fields) => this.saveReview(finding.number, fields), noteField, buttons));
  }

  renderDetails() {
    const finding = this.findings[this.index];
    const review = this.check.reviews.findLast((entry) => entry.finding === finding.number);
    const reviewedCount = new Set(this.check.reviews.map((entry) => entry.finding)).size;
    setChildren(
      this.#details,
      createNote(`Finding ${finding.number} of ${this.findings.length}. ${formatCount(reviewedCount, "finding")} reviewed.`),
      createElement("p", { className: "headline" }, describeFinding(finding)),
      createElement("p", {}, review ? formatSentence(`${review.decision} by ${review.by}, ${formatTime(review.at)}: ${review.note}`) : "Not reviewed yet."),
    );
  }

  saveReview(number, fields) {
    const area = new TaskArea(this.signal);
    this.saves.append(area.element);
    area.run(`Saving finding ${number}`, async (options) => {
      const check = await sendRequest(`${this.path}/reviews`, { ...options, form: { finding: number, ...fields } }).catch((error) => {
        error.message = `finding ${number} was not saved: ${error.message}`;
        throw error;
      });
      if (check.reviews.length >= this.check.reviews.length) this.check = check;
      this.renderDetails();
    });
  }
}
