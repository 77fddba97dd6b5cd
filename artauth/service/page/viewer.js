// The picture viewer: pan and zoom, a wipe between two aligned pictures, outlines and a scale bar.
import { createButton, createElement, setChildren } from "./dom.js";

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const MAX_ZOOM = 8;
const ZOOM_STEP = 1.5;
const PAN_STEP_PX = 60;
const MAX_SCALE_BAR_PX = 140;
const DIRECTIONS_BY_KEY = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const clamp = (value, minimum, maximum) => Math.min(maximum, Math.max(minimum, value));

/** Return the corners of a box, clockwise from its top left. */
export function listCorners({ x, y, width, height }) {
  return [[x, y], [x + width, y], [x + width, y + height], [x, y + height]];
}

/** Return a decoded `img` of `url`. It rejects if the browser cannot display the format. */
export async function loadImage(url, alt) {
  const image = createElement("img", { src: url, alt, draggable: false });
  await image.decode();
  return image;
}

/** Coordinates are pixels of a picture of `width` by `height`, to which every layer is stretched. */
export class Viewer {
  #zoom = 1;
  #offset = [0, 0];
  #focusBox = null;
  #shapes = new Map();
  #pointers = new Map();
  #drawing = null;
  #overlayControls = createElement("div");
  #overlay = createElement("div", { className: "layer" });
  #svg = document.createElementNS(SVG_NAMESPACE, "svg");
  #markers = createElement("div", { className: "markers" });
  #scaleBar = createElement("span", { className: "scale-bar" });

  /** `before` is an image that is aligned with `image`. `mmPerPx` adds a scale bar. */
  constructor(image, { before, width = image.naturalWidth, height = image.naturalHeight, mmPerPx } = {}) {
    Object.assign(this, { width, height, mmPerPx });
    const createPane = (className, content) => createElement("div", { className }, createElement("div", { className: "layer" }, content));
    this.viewport = createElement(
      "div",
      { className: "viewport", tabIndex: 0, role: "group", "aria-label": "Picture. Arrow keys pan, plus and minus zoom, and 0 resets." },
      createPane("pane", image),
      before && createPane("pane before", before),
      this.#overlay,
      this.#svg,
      this.#markers,
      this.#scaleBar,
    );
    const toolbar = createElement(
      "div",
      { className: "row" },
      createButton("+", () => this.#zoomBy(ZOOM_STEP), { "aria-label": "Zoom in" }),
      createButton("−", () => this.#zoomBy(1 / ZOOM_STEP), { "aria-label": "Zoom out" }),
      createButton("Fit", () => this.showBox(null)),
      createButton("Full size", () => this.#zoomBy(1 / this.#zoom)),
    );
    this.element = createElement("figure", { className: "viewer" }, this.viewport, before && this.#createWipe(), toolbar, this.#overlayControls);
    this.#listenForInput();
    new ResizeObserver(() => this.showBox(this.#focusBox)).observe(this.viewport);
  }

  /** Zoom to `box` and its surroundings, or to the whole picture if it is null. */
  showBox(box) {
    this.#focusBox = box;
    const { x, y, width, height } = box ?? { x: 0, y: 0, width: this.width, height: this.height };
    const { clientWidth, clientHeight } = this.viewport;
    const zoom = Math.min(clientWidth / width, clientHeight / height) * (box ? 0.4 : 0.92);
    this.#zoom = box ? clamp(zoom, this.#fitZoom, MAX_ZOOM / 2) : zoom;
    this.#offset = [clientWidth / 2 - (x + width / 2) * this.#zoom, clientHeight / 2 - (y + height / 2) * this.#zoom];
    this.#render();
  }

  /** Show `image` over the picture, with `legend` and an opacity slider. No image removes it. */
  setOverlay(image, legend) {
    const slider = createElement("input", { type: "range", value: 80 });
    slider.oninput = () => (this.#overlay.style.opacity = slider.value / 100);
    slider.oninput();
    setChildren(this.#overlay, image);
    setChildren(this.#overlayControls, image && [legend, createElement("label", { className: "slider" }, "Opacity", slider)]);
  }

  /** Outline `points`, or remove the shape `name` if they are null. With `onedit`, each point gets a handle. */
  setShape(name, points, { className = "", label, onedit } = {}) {
    this.#shapes.get(name)?.nodes.forEach((node) => node.remove());
    this.#shapes.delete(name);
    if (points) {
      const polygon = document.createElementNS(SVG_NAMESPACE, "polygon");
      polygon.setAttribute("class", className);
      const shape = { points: structuredClone(points), polygon };
      shape.markers = onedit
        ? points.map((_, index) => this.#createHandle(shape, index, `${name} corner ${index + 1}`, onedit))
        : [label && createElement("span", { className: "marker" }, label)].filter(Boolean);
      shape.nodes = [polygon, ...shape.markers];
      this.#svg.append(polygon);
      this.#markers.append(...shape.markers);
      this.#shapes.set(name, shape);
    }
    this.#render();
  }

  /** Make the next drag draw a box instead of panning. `ondraw` gets its corners as it grows. */
  startDrawing(ondraw) {
    this.#drawing = { ondraw };
    this.viewport.classList.add("drawing");
  }

  get #fitZoom() {
    return 0.92 * Math.min(this.viewport.clientWidth / this.width, this.viewport.clientHeight / this.height);
  }

  #createWipe() {
    const slider = createElement("input", { type: "range", value: 50, "aria-label": "Wipe between before and after" });
    const labels = ["Before", "After"].map((text) => createElement("span", { className: `side ${text.toLowerCase()}` }, text));
    slider.oninput = () => {
      this.viewport.style.setProperty("--wipe", `${slider.value}%`);
      labels[0].hidden = slider.value === "0";
      labels[1].hidden = slider.value === "100";
    };
    slider.oninput();
    this.viewport.append(createElement("i", { className: "divider" }), ...labels);
    return createElement("div", { className: "slider" }, slider);
  }

  #createHandle(shape, index, label, onedit) {
    const handle = createElement("button", { type: "button", className: `handle ${shape.polygon.classList}`, "aria-label": `${label}. Arrow keys move it.` });
    const movePoint = (point) => {
      shape.points[index] = this.#clampPoint(point);
      this.#render();
      onedit(structuredClone(shape.points));
    };
    handle.onpointerdown = (event) => {
      event.stopPropagation();
      handle.setPointerCapture(event.pointerId);
    };
    handle.onpointermove = (event) => {
      if (handle.hasPointerCapture(event.pointerId)) movePoint(this.#toPicturePoint(this.#locatePointer(event)));
    };
    handle.onkeydown = (event) => {
      const direction = DIRECTIONS_BY_KEY[event.key];
      if (!direction) return;
      event.preventDefault();
      event.stopPropagation();
      const step = (event.shiftKey ? 30 : 4) / this.#zoom;
      movePoint(shape.points[index].map((value, axis) => value + step * direction[axis]));
    };
    return handle;
  }

  #listenForInput() {
    const { viewport } = this;
    viewport.onwheel = (event) => {
      event.preventDefault();
      this.#zoomBy(ZOOM_STEP ** -clamp(event.deltaY / 200, -1, 1), this.#locatePointer(event));
    };
    viewport.onkeydown = (event) => {
      if (event.ctrlKey || event.metaKey || event.altKey) return;
      if (event.key in DIRECTIONS_BY_KEY) this.#panBy(DIRECTIONS_BY_KEY[event.key].map((sign) => -sign * PAN_STEP_PX));
      else if (event.key === "+" || event.key === "=") this.#zoomBy(ZOOM_STEP);
      else if (event.key === "-") this.#zoomBy(1 / ZOOM_STEP);
      else if (event.key === "0") this.showBox(null);
      else return;
      event.preventDefault();
    };
    viewport.onpointerdown = (event) => {
      viewport.setPointerCapture(event.pointerId);
      this.#pointers.set(event.pointerId, this.#locatePointer(event));
      if (this.#drawing) this.#drawing.start = this.#toPicturePoint(this.#locatePointer(event));
    };
    viewport.onpointermove = (event) => this.#dragPointer(event);
    viewport.onpointerup = viewport.onpointercancel = (event) => {
      this.#pointers.delete(event.pointerId);
      this.#drawing = null;
      viewport.classList.remove("drawing");
    };
  }

  #dragPointer(event) {
    const previous = this.#pointers.get(event.pointerId);
    if (!previous) return;
    const position = this.#locatePointer(event);
    this.#pointers.set(event.pointerId, position);
    const other = [...this.#pointers].find(([id]) => id !== event.pointerId)?.[1];
    if (this.#drawing?.start) {
      const [[x, y], [endX, endY]] = [this.#drawing.start, this.#toPicturePoint(position)];
      this.#drawing.ondraw(listCorners({ x, y, width: endX - x, height: endY - y }));
    } else if (other) {
      const measureDistance = ([x, y]) => Math.hypot(x - other[0], y - other[1]) || 1;
      this.#zoomBy(measureDistance(position) / measureDistance(previous), other);
    } else {
      this.#panBy(position.map((value, axis) => value - previous[axis]));
    }
  }

  #locatePointer({ clientX, clientY }) {
    const { x, y } = this.viewport.getBoundingClientRect();
    return [clientX - x, clientY - y];
  }

  #clampPoint([x, y]) {
    return [clamp(x, 0, this.width), clamp(y, 0, this.height)];
  }

  #toPicturePoint(position) {
    return this.#clampPoint(position.map((value, axis) => (value - this.#offset[axis]) / this.#zoom));
  }

  #zoomBy(factor, center = [this.viewport.clientWidth / 2, this.viewport.clientHeight / 2]) {
    const zoom = clamp(this.#zoom * factor, Math.min(1, this.#fitZoom), Math.max(MAX_ZOOM, this.#fitZoom));
    this.#offset = center.map((value, axis) => value - ((value - this.#offset[axis]) * zoom) / this.#zoom);
    this.#zoom = zoom;
    this.#render();
  }

  #panBy(distances) {
    const centers = [this.viewport.clientWidth / 2, this.viewport.clientHeight / 2];
    const sizes = [this.width * this.#zoom, this.height * this.#zoom];
    this.#offset = this.#offset.map((value, axis) => clamp(value + distances[axis], centers[axis] - sizes[axis], centers[axis]));
    this.#render();
  }

  #render() {
    const [x, y] = this.#offset;
    const properties = { x, y, width: this.width * this.#zoom, height: this.height * this.#zoom };
    for (const [name, value] of Object.entries(properties)) this.viewport.style.setProperty(`--${name}`, `${value}px`);
    for (const { points, polygon, markers } of this.#shapes.values()) {
      const positions = points.map((point) => point.map((value, axis) => value * this.#zoom + this.#offset[axis]));
      polygon.setAttribute("points", positions.join(" "));
      markers.forEach((marker, index) => (marker.style.translate = `${positions[index][0]}px ${positions[index][1]}px`));
    }
    this.#renderScaleBar();
  }

  #renderScaleBar() {
    if (!this.#zoom) return;
    const unitsPerScreenPx = (this.mmPerPx ?? 1) / this.#zoom;
    const maxLength = MAX_SCALE_BAR_PX * unitsPerScreenPx;
    const magnitude = 10 ** Math.floor(Math.log10(maxLength));
    const length = magnitude * [5, 2, 1].find((digit) => digit * magnitude <= maxLength);
    this.#scaleBar.style.width = `${length / unitsPerScreenPx}px`;
    this.#scaleBar.textContent = `${length.toLocaleString("en")} ${this.mmPerPx ? "mm" : "px"}`;
  }
}
