// "Works": search the registry by text or by photograph.
import { formatWorkPath, sendRequest } from "./api.js";
import { createBadge, createElement, createField, createFilePicker, createForm, createHeading, createLink, createNote, createRow, createTable } from "./dom.js";
import { recallFiles, rememberFiles } from "./files.js";
import { formatAddress, formatArtist, formatCount } from "./format.js";
import { navigateTo } from "./navigation.js";
import { createThumbnail, startTask } from "./task.js";

const PAGE_SIZE = 25;

export const createWorkLink = (id) => createLink(formatAddress("work", { id }), id);

/** Return a thumbnail of the reference `sha256` of a work. */
export function createReferenceThumbnail(workId, sha256, signal) {
  return createThumbnail(`${formatWorkPath("references", workId)}/${sha256}/picture`, { signal, query: { size: 240 } });
}

export async function renderWorksScreen({ parameters, user, signal }) {
  const [file] = await recallFiles();
  const searchByText = ({ search }) => navigateTo(formatAddress("works", { search }));
  const searchByPhotograph = (files) => navigateTo(formatAddress("works"), { filesId: rememberFiles(files) });
  const searchField = createField("Number, title or artist", "search", { type: "search", value: parameters.search });
  return [
    createElement("div", { className: "title" }, createHeading("Works"), user.can_write && createLink(formatAddress("enrol"), "Enrol a work")),
    createElement(
      "div",
      { className: "title" },
      createForm(searchByText, searchField, createElement("button", {}, "Search")),
      createFilePicker("Search by photograph", searchByPhotograph),
    ),
    startTask(signal, "Searching", (options) => (file ? findPhotograph(file, options) : listWorks(parameters, options))),
  ];
}

function createWorkTable(works, signal) {
  const rows = works.map((work) => [
    work.picture && createReferenceThumbnail(work.work, work.picture, signal),
    createWorkLink(work.work),
    work.title,
    formatArtist(work.artist),
    [formatCount(work.reference_count, "reference"), work.withdrawn && createBadge("Withdrawn"), work.flag_count > 0 && createBadge("Flagged", "failure")],
  ]);
  return createTable(["Picture", "Number", "Title", "Artist", "Status"], rows);
}

async function listWorks({ search, offset: offsetText }, options) {
  const offset = Number(offsetText) || 0;
  const { total, works } = await sendRequest("works", { ...options, query: { search, offset, limit: PAGE_SIZE } });
  if (!works.length) return createNote(search ? `No work matches “${search}”. Try fewer words.` : "No work is enrolled yet.");
  const createPageLink = (text, start) => createLink(formatAddress("works", { search, offset: start }), text);
  return [
    createNote(`${offset + 1} to ${offset + works.length} of ${formatCount(total, "work")}`),
    createWorkTable(works, options.signal),
    createRow(offset > 0 && createPageLink("Previous page", Math.max(0, offset - PAGE_SIZE)), offset + works.length < total && createPageLink("Next page", offset + PAGE_SIZE)),
  ];
}

async function findPhotograph(file, options) {
  const { works } = await sendRequest("search", { ...options, form: { image: file } });
  if (!works.length) return createNote(`No enrolled work was found in ${file.name}. Try a sharper photograph, or search by title.`);
  return [
    createNote(`${file.name} shows the same picture as ${formatCount(works.length, "work")}. That does not prove that it is the same object: check a loan for that.`),
    createWorkTable(works, options.signal),
  ];
}
