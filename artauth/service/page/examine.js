// "Examine a picture": its canvas, attribution, a claimed artist, the evidence and the map.
import { createBlobUrl, fetchPictureUrl, sendRequest } from "./api.js";
import { createButton, createElement, createField, createFilePicker, createForm, createHeading, createNote, createPanel, createRow, createWidthField, setChildren } from "./dom.js";
import { recallFiles, rememberFiles } from "./files.js";
import { formatAddress, formatArtist, formatCount, formatPercent, formatSentence } from "./format.js";
import { navigateTo, saveState } from "./navigation.js";
import { TaskArea, createThumbnail, startTask } from "./task.js";
import { Viewer, listCorners, loadImage } from "./viewer.js";

const NEIGHBOR_COUNT = 4;
const PROBABILITY_NOTE = "A percentage is a probability, not a share of the picture.";
const VERDICTS = {
  consistent: ["Consistent with", "success"],
  inconsistent: ["Not consistent with", "failure"],
  inconclusive: ["Inconclusive about", ""],
};

const formatPoints = (points) => points?.flat().map((value) => value.toFixed(1)).join(",");
const createHeadline = (text, tone = "") => createElement("p", { className: `headline ${tone}` }, text);
const createLegend = (low, high) => createElement("div", { className: "legend" }, low, createElement("i"), high);

export async function renderExamineScreen({ models, signal }) {
  const [file] = await recallFiles();
  const selectFile = (files) => navigateTo(formatAddress("examine"), { filesId: rememberFiles(files) });
  if (!file) {
    const hint = "Drop it here, or choose a file. A frame and a wall around the painting are fine.";
    return [createHeading("Examine a picture"), createFilePicker("Choose a photograph", selectFile, { hint })];
  }
  const renderExamination = async (options) => new Examination(file, await loadFile(file, options), models, options.signal).element;
  return [
    createElement("div", { className: "title" }, createHeading(file.name), createFilePicker("Choose another photograph", selectFile)),
    startTask(signal, "Opening the photograph", renderExamination),
  ];
}

/** Return `file` as an `img`. The service converts a format that the browser cannot display. */
async function loadFile(file, options) {
  try {
    return await loadImage(createBlobUrl(file, options.signal), file.name);
  } catch {
    return loadImage(await fetchPictureUrl("picture", { ...options, form: { image: file } }), file.name);
  }
}

function describeTrainingMatch({ artist, said, probability }) {
  const prediction = said ? `${formatArtist(said)} (${formatPercent(probability)})` : "no one";
  return `This picture is in the training set as ${formatArtist(artist)}. A model trained without it names ${prediction}.`;
}

function createProbabilityItem(name, probability, action) {
  const bar = createElement("span", { className: "bar" });
  bar.style.setProperty("--probability", `${100 * probability}%`);
  return createElement("li", {}, createElement("span", {}, name), bar, createElement("span", {}, formatPercent(probability)), action);
}

function listLimits({ reason, learnt, notes }) {
  return [reason, learnt && describeTrainingMatch(learnt), ...notes].filter(Boolean).map((text) => createNote(formatArtist(formatSentence(text))));
}

/** One photograph's viewer and results. Editing an input clears the results that depend on it. */
class Examination {
  constructor(file, image, models, signal) {
    signal.throwIfAborted();
    Object.assign(this, { file, models });
    this.viewer = new Viewer(image);
    this.areas = Object.fromEntries(["attribution", "claim", "evidence", "map"].map((name) => [name, new TaskArea(signal)]));
    this.canvasStatus = createElement("div", { "aria-live": "polite" });
    this.regionStatus = createElement("div");
    this.element = createElement(
      "div",
      { className: "columns" },
      createElement("div", { className: "sticky" }, this.viewer.element, this.areas.evidence.element),
      createElement("div", {}, this.createCanvasPanel(), models.artists && this.createArtistPanels(), models.tiles && this.createMapPanel()),
    );
    this.showRegion(history.state.region);
    this.setCanvas(history.state.canvas ?? "auto");
  }

  /** Send the photograph with the corners on screen, which may have moved since `setCanvas`. */
  sendPhotograph(path, fields, options) {
    saveState({ canvas: this.canvas });
    return sendRequest(path, { ...options, form: { image: this.file, canvas: this.canvas, ...fields } });
  }

  createCanvasPanel() {
    const buttons = createRow(createButton("Find it again", () => this.setCanvas("auto")), createButton("Use the whole photograph", () => this.setCanvas("off")));
    return createPanel("The canvas", this.canvasStatus, buttons);
  }

  clearResults() {
    for (const area of Object.values(this.areas)) area.clear();
    this.viewer.setOverlay(null);
  }

  /** Compute every result again for `canvas`, which is "auto", "off" or the corners. */
  setCanvas(canvas) {
    this.canvas = canvas;
    this.clearResults();
    this.viewer.setShape("Canvas", null);
    this.canvasStatus.replaceChildren();
    if (this.models.artists) this.attributePicture();
    if (this.models.artists && history.state.claim) this.authenticatePicture(history.state.claim);
    if (this.models.tiles) this.mapPicture();
  }

  showCanvas({ canvas, painting_count: paintingCount }) {
    const onedit = (corners) => {
      this.canvas = formatPoints(corners);
      this.clearResults();
      const button = createButton("Use these corners", () => this.setCanvas(this.canvas), { className: "" });
      setChildren(this.canvasStatus, createNote("The corners have moved, so the results were cleared."), button);
    };
    const { width, height } = this.viewer;
    this.viewer.setShape("Canvas", canvas ?? listCorners({ x: 0, y: 0, width, height }), { className: "canvas", onedit });
    const outcome = canvas ? "Only the outlined part is used." : "The whole photograph is used.";
    const others = paintingCount > 1 ? ` ${paintingCount} paintings are in view, and this is the main one.` : "";
    setChildren(this.canvasStatus, createNote(`${outcome}${others} Drag a corner to correct it.`));
  }

  createArtistPanels() {
    const { claim } = history.state;
    const options = this.models.artists.labels.map((label) => createElement("option", { value: label, selected: label === claim?.artist }, formatArtist(label)));
    const rateProperties = { type: "number", min: 0.1, max: 50, step: "any", required: true, value: claim?.percent ?? 5 };
    const form = createForm(
      (fields) => this.authenticatePicture(fields),
      createElement("label", {}, "Claimed artist", createElement("select", { name: "artist" }, options)),
      createField("Look-alikes that may pass (%)", "percent", rateProperties),
      createElement("button", {}, "Test the claim"),
    );
    form.oninput = () => {
      saveState({ claim: null });
      this.areas.claim.clear();
    };
    return [createPanel("Who painted it", this.areas.attribution.element), createPanel("Is it by this artist", form, this.areas.claim.element)];
  }

  attributePicture() {
    this.areas.attribution.run("Attributing", async (options) => {
      const reply = await this.sendPhotograph("attribute", {}, { ...options, query: { nearest: NEIGHBOR_COUNT } });
      this.showCanvas(reply);
      const items = reply.candidates.map(({ artist, probability }) => {
        const button = createButton("Evidence", () => this.showEvidence(artist), { "aria-label": `Evidence for ${formatArtist(artist)}` });
        return createProbabilityItem(formatArtist(artist), probability, button);
      });
      if (reply.unknown_probability !== null) items.push(createProbabilityItem("None of the model's artists", reply.unknown_probability));
      const createNeighbor = ({ image, artist, title }) => {
        const thumbnail = this.models.artists.has_pictures && createThumbnail("models/artists/picture", { ...options, query: { image } });
        return createElement("li", {}, thumbnail, formatArtist(artist), createElement("i", {}, title));
      };
      return [
        createHeadline(formatArtist(reply.artist ?? "No artist is named")),
        listLimits(reply),
        createElement("ol", { className: "candidates" }, items),
        createNote(PROBABILITY_NOTE),
        createElement("h3", {}, "Nearest known works"),
        createElement("ul", { className: "gallery" }, reply.nearest.map(createNeighbor)),
      ];
    });
  }

  authenticatePicture(claim) {
    saveState({ claim });
    this.areas.claim.run("Testing the claim", async (options) => {
      const reply = await this.sendPhotograph("authenticate", { artist: claim.artist, false_accept_rate: claim.percent / 100 }, options);
      const [prefix, tone] = VERDICTS[reply.verdict];
      const rivals = reply.rivals.map(({ artist, probability }) => `${formatArtist(artist)} (${formatPercent(probability)})`);
      return [
        createHeadline(`${prefix} ${formatArtist(reply.artist)}`, tone),
        listLimits(reply),
        reply.genuine_accept_rate !== null && createNote(`${formatPercent(reply.genuine_accept_rate)} of ${formatCount(reply.genuine_count, "genuine work")} pass this test.`),
        createNote(`Rival artists: ${rivals.join(", ")}.`),
      ];
    });
  }

  showEvidence(artist) {
    const name = formatArtist(artist);
    this.viewer.setOverlay(null);
    this.areas.evidence.run(`Finding the evidence for ${name}`, async (options) => {
      const blob = await this.sendPhotograph("saliency", { artist }, options);
      const overlay = await loadImage(createBlobUrl(blob, options.signal), `Evidence for ${name}`);
      options.signal.throwIfAborted();
      this.viewer.setOverlay(overlay, createLegend(`Against ${name}`, `For ${name}`));
    });
  }

  createMapPanel() {
    const widthField = createWidthField(history.state.widthCm);
    this.widthInput = widthField.control;
    const form = createForm(() => this.mapPicture(), widthField, createElement("button", { className: "secondary" }, "Use this width"));
    form.oninput = () => this.clearMap();
    return createPanel("Which parts", this.areas.map.element, this.regionStatus, form);
  }

  clearMap() {
    this.areas.map.clear();
    this.areas.evidence.clear();
    this.viewer.setOverlay(null);
  }

  showRegion(region) {
    const editRegion = (points) => {
      this.editedRegion = points;
      this.clearMap();
    };
    const scoreRegion = (points) => {
      this.showRegion(points);
      this.mapPicture();
    };
    const startRegion = () => {
      const { width, height } = this.viewer;
      this.clearMap();
      this.showRegion(listCorners({ x: width / 3, y: height / 3, width: width / 3, height: height / 3 }));
      this.viewer.startDrawing((corners) => this.showRegion(corners));
    };
    this.editedRegion = region;
    this.viewer.setShape("Region", region, { className: "region", onedit: editRegion });
    setChildren(
      this.regionStatus,
      region && createNote("Drag a corner of the blue region to change it."),
      createRow(
        region && createButton("Score the region", () => scoreRegion(this.editedRegion), { className: "" }),
        region ? createButton("Remove the region", () => scoreRegion(null)) : createButton("Draw a region", startRegion),
      ),
    );
  }

  mapPicture() {
    const [widthCm, region] = [this.widthInput.value || null, this.editedRegion];
    saveState({ widthCm, region });
    this.clearMap();
    this.areas.map.run("Mapping", async (options) => {
      const reply = await this.sendPhotograph("map", { width_cm: widthCm, region: formatPoints(region) }, options);
      if (!this.models.artists) this.showCanvas(reply);
      if (reply.reason) return [createHeadline("Not scored"), createNote(formatArtist(formatSentence(reply.reason)))];
      const target = formatArtist(reply.target);
      const overlay = await loadImage(reply.map, `Map of ${target}`);
      const showMap = () => {
        this.areas.evidence.clear();
        this.viewer.setOverlay(overlay, createLegend(`Unlike ${target}`, `Like ${target}`));
      };
      const describeRegion = ({ probability, interval, reason }) =>
        reason ? `The region is not scored: ${reason}.` : `The region: ${formatPercent(probability)} probability, from ${interval.map(formatPercent).join(" to ")}.`;
      return [
        createHeadline(`${formatPercent(reply.probability)} probability of ${target}`),
        createNote(`Weighed against ${Object.keys(reply.probabilities).slice(1).map(formatArtist).join(", ")}. ${PROBABILITY_NOTE}`),
        reply.regions.map((score) => createElement("p", { className: "region-score" }, describeRegion(score))),
        createRow(createButton("Show the map", showMap)),
      ];
    });
  }
}
