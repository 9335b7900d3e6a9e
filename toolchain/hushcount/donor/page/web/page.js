// Draws the screens that hushcount's Python gives, and hands it each press and each file.
import { firstStep, start, stop } from "./engine.js";

const element = (id) => document.getElementById(id);
const form = element("screen");
const isBusy = () => form.ariaBusy === "true";
const answered = () => Object.fromEntries(new FormData(form));
let engine, timer, ticking, openedOn = new Date().toDateString();

function tell({ activity, done }) {
  if (activity && element("activity").textContent !== activity) element("activity").textContent = activity;
  element("progress").value = Math.round(50 * (done ?? 0.05)) / 50; // Redrawing it all the time would slow the work.
}

function setBusy(busy) {
  clearTimeout(timer);
  clearInterval(ticking);
  form.ariaBusy = String(busy);
  element("working").hidden = !busy;
}

// Answers that are not yet saved outlast a reload, but not the tab. Some browsers refuse even that.
function kept(use) {
  try {
    return use(sessionStorage);
  } catch {}
}

function draw({ screen, html, wait = null, isForgetful = false }) {
  setBusy(false);
  form.innerHTML = html;
  form.dataset.screen = screen;
  element("forgetful").hidden = !isForgetful;
  document.title = `${form.querySelector("h1").textContent} – hushcount`;
  form.querySelector("h1").focus({ preventScroll: true });
  scrollTo(0, 0);
  const draft = JSON.parse(kept((storage) => storage.getItem(document.title)) ?? "{}");
  for (const name in draft) if (form.elements[name]) form.elements[name].value = draft[name];
  if (wait === null) return;
  const began = performance.now();
  timer = setTimeout(() => take("post"), 1000 * wait); // A locked phone runs this once it wakes.
  ticking = setInterval(() => element("waiting")?.setAttribute("value", (performance.now() - began) / 1000 / wait), 200);
}

function halt(screen) {
  engine = null;
  stop();
  draw({ screen, html: element(screen).innerHTML });
}

async function take(step, answers = {}, files = []) {
  if (!engine || isBusy()) return;
  setBusy(true);
  try {
    const drawn = await engine(step, answers, files);
    if (engine) draw(drawn);
    tell({ activity: "One moment" });
  } catch (error) {
    console.error(error);
    if (engine) halt("broken");
  }
}

// Two tabs would each overwrite what the other saved, so only the one that holds this lock runs.
function begin(options) {
  navigator.locks.request("hushcount", options, () => {
    engine = start(tell);
    take(firstStep);
    return new Promise(() => {});
  }).catch((error) => halt(["AbortError", "TimeoutError"].includes(error.name) ? "elsewhere" : "broken"));
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  const step = event.submitter.value;
  kept((storage) => storage.clear());
  if (step === "reload") location.reload();
  else if (step === "here") begin({ steal: true });
  else if (step === "follow") location.hash = element("link").value.trim();
  else take(step, answered());
});
// The second click of a double click would land on the next screen.
form.addEventListener("click", (event) => event.detail > 1 && event.target.matches("button") && event.preventDefault());
addEventListener("hashchange", () => location.reload());
// A phone keeps a tab for weeks, and what is due changes by the day.
document.addEventListener("visibilitychange", () => {
  if (document.hidden || isBusy() || openedOn === new Date().toDateString()) return;
  openedOn = new Date().toDateString();
  take("open");
});

form.addEventListener("change", ({ target }) => {
  if (target.type === "radio") kept((storage) => storage.setItem(document.title, JSON.stringify(answered())));
  if (target.type !== "file" || !target.files.length) return;
  take("add", {}, [...target.files].map((file) => [file.webkitRelativePath || file.name, file]));
});

async function filesIn(entry) {
  if (entry.isFile) return [[entry.fullPath.slice(1), await new Promise((got, failed) => entry.file(got, failed))]];
  const reader = entry.createReader();
  const found = [];
  for (let some; (some = await new Promise((got, failed) => reader.readEntries(got, failed))).length; ) {
    found.push(...(await Promise.all(some.map(filesIn))));
  }
  return found.flat();
}

// Anywhere on the page: a browser would otherwise open the file.
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover" && Boolean(element("files")));
  });
}
document.addEventListener("drop", async (event) => {
  const found = [...event.dataTransfer.items].filter((item) => item.kind === "file").map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry ? filesIn(entry) : [[item.getAsFile().name, item.getAsFile()]];
  });
  if (found.length && element("files")) take("add", {}, (await Promise.all(found)).flat());
});

// Inside another site's frame, that site could trick the donor into pressing things.
if (top === self && navigator.locks && AbortSignal.timeout) begin({ signal: AbortSignal.timeout(1500) }); // A tab that has just closed takes a moment to let go.
else halt("broken");
