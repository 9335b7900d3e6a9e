// Takes the page's steps to hushcount's Python, which runs in a worker of this browser.

export const firstStep = "open";
let worker;

// Gives a function that takes a step and returns the next screen. `tell` hears how far the work is.
export function start(tell) {
  // A worker that is loaded from an address would not be bound by the page's Content-Security-Policy.
  const source = `import ${JSON.stringify(new URL("worker.js", import.meta.url))};`;
  worker = new Worker(URL.createObjectURL(new Blob([source], { type: "text/javascript" })), { type: "module" });
  return (step, answers, files) => new Promise((resolve, reject) => {
    worker.onerror = reject;
    worker.onmessage = ({ data }) => (data.fault ? reject(data.fault) : data.screen ? resolve(data) : tell(data));
    worker.postMessage({ address: location.href, step, answers, files });
  });
}

export function stop() {
  worker?.terminate();
}
