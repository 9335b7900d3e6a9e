// Hands dropped files to hushcount, and keeps the page up to date. Everything else is plain forms.
"use strict";
const element = (id) => document.getElementById(id);
let version = Number(document.body.dataset.version);

// Replace only the parts that have changed, so that the reader keeps their place.
async function refresh() {
  const fresh = new DOMParser().parseFromString(await (await fetch("./")).text(), "text/html");
  const focused = document.activeElement.id;
  const opened = [...document.querySelectorAll("details[open] > summary[id]")].map((summary) => summary.id);
  for (const part of document.querySelectorAll("[data-live]")) {
    const next = fresh.getElementById(part.id);
    if (!next) return location.reload();
    if (next.innerHTML !== part.innerHTML) part.replaceChildren(...next.childNodes);
  }
  for (const id of opened) element(id)?.parentElement.setAttribute("open", "");
  if (document.activeElement === document.body) element(focused)?.focus({ preventScroll: true });
  version = Number(fresh.body.dataset.version);
}

async function poll() {
  try {
    const status = await (await fetch("status")).json();
    if (element("working")) {
      element("working").hidden = !status.activity && status.done === null;
      const activity = status.activity ?? "Waiting to send";
      if (element("activity").textContent !== activity) element("activity").textContent = activity;
      if (status.done === null) element("progress").removeAttribute("value");
      else element("progress").value = status.done;
    }
    if (status.version !== version) await refresh();
    element("stopped").hidden = true;
  } catch {
    element("stopped").hidden = false;
  }
  setTimeout(poll, 400);
}

// `files` are pairs of a path and a File. The browser reads each from the disk only as it sends it.
async function add(files) {
  const list = files.map(([path, file]) => ({ path, size: file.size, modified: Math.max(file.lastModified, 0) / 1000 }));
  const body = new Blob([JSON.stringify(list), "\n", ...files.map(([, file]) => file)]);
  const answers = new URLSearchParams(new FormData(element("answers")));
  element("now").focus();
  await fetch(`export?${answers}`, { method: "POST", body }).catch(() => {}); // A refusal shows on the page.
  await refresh();
  if (element("trouble").textContent) element("trouble").scrollIntoView();
  if (element("trouble").textContent.includes("Units and dates")) element("units").open = true;
}

async function filesIn(entry) {
  if (entry.isFile) return [[entry.fullPath.slice(1), await new Promise((got, failed) => entry.file(got, failed))]];
  const reader = entry.createReader();
  const found = [];
  for (let some; (some = await new Promise((got, failed) => reader.readEntries(got, failed))).length; ) {
    found.push(...(await Promise.all(some.map(filesIn))));
  }
  return found.flat();
}

if (element("drop")) {
  for (const input of [element("files"), element("folder")]) {
    input.addEventListener("change", () => {
      const files = [...input.files].map((file) => [file.webkitRelativePath || file.name, file]);
      input.value = ""; // so that the same file can be chosen again
      if (files.length) add(files);
    });
  }
  element("answers").addEventListener("submit", (event) => event.preventDefault());
  // Anywhere on the page: a browser would otherwise open a file that missed the box.
  for (const type of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(type, (event) => {
      event.preventDefault();
      document.body.classList.toggle("dragging", type === "dragover");
    });
  }
  document.addEventListener("drop", async (event) => {
    const found = [...event.dataTransfer.items].filter((item) => item.kind === "file").map((item) => {
      const entry = item.webkitGetAsEntry();
      return entry ? filesIn(entry) : [[item.getAsFile().name, item.getAsFile()]];
    });
    if (found.length) add((await Promise.all(found)).flat());
  });
}
poll();
