// Runs hushcount's Python, and lends it what only a browser has: the network, ciphers, files and storage.
import { gcm } from "./noble/ciphers/aes.js";
import { x25519 } from "./noble/curves/ed25519.js";
import { loadPyodide } from "./pyodide.mjs";

const HOME = "/hushcount";
const beside = (name) => new URL(name, import.meta.url).href;
let pyodide, tab, drops = 0;

// The state machine waits for each answer, which only this kind of request allows. Returns null if there is none.
function request(method, url, body, headers, seconds) {
  const exchange = new XMLHttpRequest();
  try {
    exchange.open(method, url, false);
    exchange.responseType = "arraybuffer";
    exchange.timeout = 1000 * seconds;
    for (const [name, value] of headers) exchange.setRequestHeader(name, value);
    exchange.send(body?.toJs());
  } catch {
    return undefined;
  }
  // A redirect cannot be turned off, so its answer is refused.
  if (exchange.responseURL !== new URL(url).href) return undefined;
  return [exchange.status, exchange.getResponseHeader("date") ?? "", new Uint8Array(exchange.response)];
}

const lent = {
  request,
  beside,
  tell: (activity, done) => postMessage({ activity, done }),
  agree: (secret, key) => x25519.getSharedSecret(secret.toJs(), key.toJs()),
  publicKey: (secret) => x25519.getPublicKey(secret.toJs()),
  encrypt: (key, nonce, message) => gcm(key.toJs(), nonce.toJs()).encrypt(message.toJs()),
};

// Between the folder and IndexedDB, in one transaction. Returns whether that worked: the page is safe without it.
const sync = (isLoading) => new Promise((resolve) => pyodide.FS.syncfs(isLoading, (error) => resolve(!error))).catch(() => false);

async function load(address) {
  const ours = fetch(beside("hushcount.zip.txt")).then((reply) => reply.arrayBuffer());
  ours.then(() => lent.tell(null, 0.4), () => {});
  pyodide = await loadPyodide({
    indexURL: beside("."),
    lockFileContents: await (await fetch(beside("pyodide-lock.json"))).text(),
    stdLibURL: beside("python_stdlib.zip.txt"),
    packageBaseUrl: beside("."),
    env: { TZ: Intl.DateTimeFormat().resolvedOptions().timeZone, PYDANTIC_DISABLE_PLUGINS: "1" },
  });
  lent.tell(null, 0.7);
  pyodide.unpackArchive(await ours, "zip", { extractDir: pyodide.FS.cwd() });
  pyodide.FS.mkdir(HOME);
  pyodide.FS.mount(pyodide.FS.filesystems.IDBFS, {}, HOME);
  await sync(true);
  const gc = pyodide.pyimport("gc"); // Importing makes many objects, and no garbage.
  gc.disable();
  tab = pyodide.pyimport("hushcount.donor.site.browser").Tab(lent, address, HOME);
  gc.freeze();
  gc.enable();
}

// The files are read where they lie, a piece at a time.
function mount(files) {
  const folder = `/dropped/${++drops}`;
  pyodide.FS.mkdirTree(folder);
  const named = files.map(([name, file]) => ({
    name,
    size: file.size,
    lastModifiedDate: new Date(file.lastModified),
    slice: (start, end) => file.slice(start, end),
  }));
  // A file can be moved, or a phone can take back its leave to read it. Python must get that as an ordinary error.
  pyodide.FS.filesystems.WORKERFS.reader = {
    readAsArrayBuffer(piece) {
      try {
        return new FileReaderSync().readAsArrayBuffer(piece);
      } catch {
        throw new pyodide.FS.ErrnoError(pyodide.ERRNO_CODES.EIO);
      }
    },
  };
  pyodide.FS.mount(pyodide.FS.filesystems.WORKERFS, { files: named }, folder);
  return folder;
}

onmessage = async ({ data: { address, step, answers, files } }) => {
  try {
    if (!tab) await load(address);
    const drawn = JSON.parse(tab.take(step, JSON.stringify(answers), files.length ? mount(files) : undefined));
    const began = performance.now();
    drawn.isForgetful = !(await sync(false));
    // Saving takes longer with more readings, so it is part of the wait.
    if (drawn.wait) drawn.wait = Math.max(drawn.wait - (performance.now() - began) / 1000, 0);
    postMessage({ ...drawn, heapBytes: pyodide._module.HEAPU8.length });
  } catch (error) {
    postMessage({ fault: String(error) });
  }
};
