// The router. Each screen has an address, and leaving it aborts all of its requests.
import { getApiKey, sendRequest, setApiKey } from "./api.js";
import { renderCheckScreen } from "./check.js";
import { createElement, createField, createForm, createHeading, createNote, setChildren } from "./dom.js";
import { renderEnrolScreen } from "./enrol.js";
import { renderExamineScreen } from "./examine.js";
import { deleteStoredFile } from "./files.js";
import { formatAddress } from "./format.js";
import { renderJobScreen } from "./job.js";
import { renderLoanScreen } from "./loan.js";
import { startTask } from "./task.js";
import { renderWorkScreen } from "./work.js";
import { renderWorksScreen } from "./works.js";

const TASKS = {
  examine: { title: "Examine a picture", isServed: (models) => models.artists || models.tiles },
  works: { title: "Works", isServed: (models) => models.craquelure },
  loan: { title: "Check a loan", isServed: (models) => models.craquelure },
};
const SCREENS = new Map([
  ["examine", { task: "examine", render: renderExamineScreen }],
  ["works", { task: "works", render: renderWorksScreen }],
  ["work", { task: "works", render: renderWorkScreen }],
  ["enrol", { task: "works", render: renderEnrolScreen }],
  ["loan", { task: "loan", render: renderLoanScreen }],
  ["job", { task: "loan", render: renderJobScreen }],
  ["check", { task: "loan", render: renderCheckScreen }],
]);

const main = document.querySelector("main");
let screenController = new AbortController();

function renderKeyScreen(screenName) {
  const saveKey = ({ key }) => {
    setApiKey(key);
    if (screenName === "key") location.hash = "#/";
    else renderAddress();
  };
  return [
    createHeading("Enter your API key"),
    createNote("The service prints a key when it starts. Otherwise, ask its operator for one."),
    createForm(saveKey, createField("API key", "key", { type: "password", required: true, pattern: "[ -~]+" }), createElement("button", {}, "Continue")),
  ];
}

async function renderScreen(screenName, parameters, signal) {
  const [models, user] = await Promise.all(["models", "key"].map((path) => sendRequest(path, { signal })));
  const servedTasks = Object.keys(TASKS).filter((name) => TASKS[name].isServed(models));
  const requested = SCREENS.get(screenName);
  const { task, render } = servedTasks.includes(requested?.task) ? requested : SCREENS.get(servedTasks[0]);
  const createTaskLink = (name) => createElement("a", { href: formatAddress(name), "aria-current": name === task ? "page" : null }, TASKS[name].title);
  setChildren(document.querySelector("nav"), servedTasks.map(createTaskLink));
  document.title = `${TASKS[task].title} · artauth`;
  const nodes = await render({ parameters, models, user, signal });
  requestAnimationFrame(() => main.querySelector("h1")?.focus());
  return nodes;
}

function renderAddress() {
  if (location.hash.startsWith("#key=")) {
    setApiKey(decodeURIComponent(location.hash.slice("#key=".length)));
    history.replaceState(null, "", "#/");
  }
  screenController.abort();
  screenController = new AbortController();
  const [, screenName, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)/);
  if (screenName === "key" || !getApiKey()) return setChildren(main, renderKeyScreen(screenName));
  const parameters = Object.fromEntries(new URLSearchParams(query));
  const screen = startTask(screenController.signal, "Loading", ({ signal }) => renderScreen(screenName, parameters, signal));
  screen.removeAttribute("aria-live"); // Focus moves to the heading instead.
  setChildren(main, screen);
}

addEventListener("popstate", renderAddress);
// A file dropped beside a drop zone would replace the page.
for (const type of ["dragover", "drop"]) addEventListener(type, (event) => event.preventDefault());
if (!getApiKey()) deleteStoredFile(); // It is from an earlier visit.
renderAddress();
