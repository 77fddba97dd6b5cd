// An area of the page that shows the outcome of its latest request, and never that of an earlier one.
import { createBlobUrl, fetchPictureUrl, sendRequest } from "./api.js";
import { createButton, createElement, setChildren } from "./dom.js";
import { formatSentence } from "./format.js";

export class TaskArea {
  element = createElement("div", { className: "task", "aria-live": "polite" });
  #controller = new AbortController();
  #parentSignal;

  /** Every task of this area is aborted with `parentSignal`. */
  constructor(parentSignal) {
    this.#parentSignal = parentSignal;
  }

  /** Abort the current task, and remove its output. */
  clear() {
    this.#controller.abort();
    this.element.replaceChildren();
  }

  /** Show progress, and then the nodes that `task({signal, onprogress})` returns, or its error. */
  async run(label, task) {
    this.clear();
    this.#controller = new AbortController();
    const signal = AbortSignal.any([this.#controller.signal, this.#parentSignal]);
    const progressBar = createElement("progress");
    const onprogress = (fraction) => (fraction < 1 ? (progressBar.value = fraction) : progressBar.removeAttribute("value"));
    setChildren(this.element, createElement("label", {}, `${label}…`, progressBar));
    try {
      const nodes = await task({ signal, onprogress });
      if (!signal.aborted) setChildren(this.element, nodes);
    } catch (error) {
      if (signal.aborted) return;
      if (error.status === undefined) reportError(error);
      const message = createElement("p", { className: "error", role: "alert" }, formatSentence(error.message));
      setChildren(this.element, message, createButton("Try again", () => this.run(label, task)));
    }
  }
}

/** Return the element of a new `TaskArea` that runs `task` at once. */
export function startTask(signal, label, task) {
  const area = new TaskArea(signal);
  area.run(label, task);
  return area.element;
}

/** Return an `img` that loads the picture at `path` when it scrolls into view. */
export function createThumbnail(path, { signal, query, alt = "" }) {
  const image = createElement("img", { className: "thumbnail", alt });
  const observer = new IntersectionObserver(async (entries) => {
    if (!entries.some((entry) => entry.isIntersecting)) return;
    observer.disconnect();
    try {
      image.src = await fetchPictureUrl(path, { signal, query });
    } catch {
      image.alt = "No picture";
    }
  });
  observer.observe(image);
  return image;
}

/** Return a button that saves the response of `path` as `fileName`. */
export function createDownloadButton(label, fileName, path, { signal, query }) {
  const area = new TaskArea(signal);
  const downloadFile = async (options) => {
    const blob = await sendRequest(path, { ...options, query });
    createElement("a", { href: createBlobUrl(blob, signal), download: fileName }).click();
  };
  return createElement("div", {}, createButton(label, () => area.run("Preparing the file", downloadFile)), area.element);
}
