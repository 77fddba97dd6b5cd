// Chosen files, by an id that a history entry can hold. Chromium drops a state that contains a file.

const filesById = new Map();

/** Return the result of `operation` on the browser's store, or undefined if storage is unavailable. */
async function accessStore(operation) {
  const awaitRequest = (request) => new Promise((resolve) => (request.onsuccess = request.onerror = () => resolve(request.result)));
  const opening = indexedDB.open("artauth");
  opening.onupgradeneeded = () => opening.result.createObjectStore("files");
  const database = await awaitRequest(opening);
  return database && awaitRequest(operation(database.transaction("files", "readwrite").objectStore("files")));
}

/** Return an id for `files`. The latest single file is also stored, so that it survives a reload. */
export function rememberFiles(files) {
  const id = crypto.getRandomValues(new Uint32Array(2)).join("-");
  filesById.set(id, files);
  if (files.length === 1) accessStore((store) => store.put({ id, files }, "latest"));
  return id;
}

/** Return the files of the current history entry, or none if they are no longer available. */
export async function recallFiles() {
  const id = history.state?.filesId;
  if (!id || filesById.has(id)) return filesById.get(id) ?? [];
  const latest = await accessStore((store) => store.get("latest"));
  return latest?.id === id ? latest.files : [];
}

export const deleteStoredFile = () => accessStore((store) => store.clear());
