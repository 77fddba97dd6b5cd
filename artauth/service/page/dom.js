// Element builders. Strings are always inserted as text, never as markup.

/** Return an element. A property that the element lacks, such as `aria-label`, becomes an attribute. */
export function createElement(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (value === undefined || value === null) continue;
    if (name in element) element[name] = value;
    else element.setAttribute(name, value);
  }
  setChildren(element, children);
  return element;
}

/** Replace the children of `element`. Nested arrays are flattened, and falsy values are left out. */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
}

export const createNote = (...children) => createElement("p", { className: "note" }, children);
export const createLink = (href, ...children) => createElement("a", { href }, children);
export const createRow = (...children) => createElement("div", { className: "row" }, children);
export const createHeading = (text) => createElement("h1", { tabIndex: -1 }, text);
export const createBadge = (text, tone = "") => createElement("span", { className: `badge ${tone}` }, text);

export function createButton(text, onclick, properties = {}) {
  return createElement("button", { type: "button", className: "secondary", onclick, ...properties }, text);
}

export function createPanel(title, ...children) {
  return createElement("section", { className: "panel", "aria-label": title }, createElement("h2", {}, title), children);
}

export function createField(label, name, properties = {}) {
  return createElement("label", {}, label, createElement("input", { name, autocomplete: "off", ...properties }));
}

export function createWidthField(value) {
  const properties = { type: "number", min: 0.01, max: 100_000, step: "any", placeholder: "Optional", value };
  return createField("Width shown, in cm", "width_cm", properties);
}

/** Return a form that passes its non-empty fields to `onsubmit`. */
export function createForm(onsubmit, ...children) {
  const form = createElement("form", {}, children);
  form.onsubmit = (event) => {
    event.preventDefault();
    const entries = [...new FormData(form, event.submitter)].filter(([, value]) => value !== "");
    onsubmit(Object.fromEntries(entries));
  };
  return form;
}

/** Return a table. On a narrow screen each row becomes a card, labelled by `headers`. */
export function createTable(headers, rows) {
  const headerCells = headers.map((header) => createElement("th", { scope: "col" }, header));
  const createCell = (cell, index) => createElement("td", { "data-label": headers[index] }, createElement("div", {}, cell));
  return createElement(
    "table",
    {},
    createElement("thead", {}, createElement("tr", {}, headerCells)),
    createElement("tbody", {}, rows.map((cells) => createElement("tr", {}, cells.map(createCell)))),
  );
}

/** Return an area that passes chosen or dropped files to `onfiles`. */
export function createFilePicker(label, onfiles, { multiple = false, hint } = {}) {
  const input = createElement("input", { type: "file", multiple });
  input.onchange = () => {
    const files = [...input.files];
    input.value = ""; // Otherwise choosing the same file again would fire no event.
    if (files.length) onfiles(files);
  };
  const zone = createElement("label", { className: "drop-zone" }, input, createElement("b", {}, label), hint && createElement("span", {}, hint));
  zone.ondrop = async (event) => {
    event.preventDefault();
    const entries = [...event.dataTransfer.items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
    const files = entries.length ? (await Promise.all(entries.map(listFiles))).flat() : [...event.dataTransfer.files];
    if (files.length) onfiles(multiple ? files : files.slice(0, 1));
  };
  return zone;
}

/** Return the files under a dropped file or directory, named by their paths from it. */
async function listFiles(entry) {
  if (entry.name.startsWith(".")) return [];
  if (entry.isFile) {
    const file = await new Promise((resolve, reject) => entry.file(resolve, reject));
    return [new File([file], entry.fullPath.slice(1), { type: file.type })];
  }
  const reader = entry.createReader();
  const files = [];
  for (;;) {
    const entries = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (!entries.length) return files;
    files.push(...(await Promise.all(entries.map(listFiles))).flat());
  }
}

/** Show a modal form, and return its fields, or null if it is cancelled. */
export function promptUser(title, submitLabel, ...children) {
  const { promise, resolve } = Promise.withResolvers();
  const dialog = createElement("dialog", { "aria-label": title });
  const submitFields = (fields) => {
    resolve(fields);
    dialog.close();
  };
  const buttons = createRow(createElement("button", {}, submitLabel), createButton("Cancel", () => dialog.close()));
  dialog.append(createForm(submitFields, createElement("h2", {}, title), children, buttons));
  dialog.onclose = () => {
    resolve(null);
    dialog.remove();
  };
  document.querySelector("main").append(dialog);
  dialog.showModal();
  return promise;
}
