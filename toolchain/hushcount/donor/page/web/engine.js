// Takes the page's steps to `hushcount donate`. The static site has another file of this name.

export const firstStep = "show";

// Gives a function that takes a step and returns the next screen. `tell` hears how far the work is.
export function start(tell) {
  // `files` are pairs of a path and a File. The browser reads each from the disk only as it sends it.
  return async (step, answers, files) => {
    const list = files.map(([path, file]) => ({ path, size: file.size, modified: Math.max(file.lastModified, 0) / 1000 }));
    const body = files.length ? new Blob([JSON.stringify(list), "\n", ...files.map(([, file]) => file)]) : null;
    const polling = setInterval(() => fetch("status").then((reply) => reply.json()).then(tell, () => {}), 400);
    const post = (path, body) => fetch(path, { method: "POST", body }).then((reply) => reply.json());
    try {
      // Files that are refused before their end can break the connection.
      return await post(`${step}?${new URLSearchParams(answers)}`, body).catch(() => post("show"));
    } finally {
      clearInterval(polling);
    }
  };
}

export function stop() {}
