// The culling page's copy of the shoot. Only what the server has saved is ever put into it.
const shoot = { frames: [], version: 0, activity: "", progress: 1, onchange: () => {} };

async function call(route, body) {
  const headers = { "Content-Type": "application/json" };
  const request = body && { method: "POST", headers, body: JSON.stringify(body) };
  const response = await fetch(route, request).catch(() => {
    throw new Error("Sightly is not running");
  });
  const answer = await response.json().catch(() => ({ detail: response.statusText }));
  if (!response.ok) throw new Error(answer.detail);
  return answer;
}

async function refresh() {
  const { frames, ...status } = await call(`changes?since=${shoot.version}`);
  if (status.version <= shoot.version) return; // nothing new, or overtaken by a later answer
  Object.assign(shoot, status);
  for (const frame of frames) Object.assign((shoot.frames[frame.id] ??= {}), frame);
  shoot.onchange();
}

async function follow() {
  $("#offline").hidden = await refresh().then(() => true, () => false);
  setTimeout(follow, 700);
}

function tell(where, text) {
  $("span", $(where)).textContent = text;
  $(where).hidden = false;
}

// Decisions are sent one after another, in the order of the keys.
let saving = Promise.resolve();
const undoable = [];

async function save(changes) {
  const undo = [];
  for (const [frame, change] of changes) {
    try {
      undo.push([frame, await call(`frames/${frame.id}`, change)]);
    } catch (error) {
      const earlier = $("#failure").hidden ? "" : `\n${$("#failure span").textContent}`;
      tell("#failure", `Not saved: ${frame.name}: ${error.message}${earlier}`);
    }
  }
  await refresh().catch(() => {});
  return undo;
}

function decide(changes) {
  saving = saving.then(async () => {
    const undo = await save(changes);
    if (undo.length) undoable.push(undo);
  });
}

function undo(show) {
  saving = saving.then(async () => {
    const changes = undoable.pop();
    if (!changes) return;
    show(changes[0][0]);
    if ((await save(changes)).length < changes.length) undoable.push(changes);
  });
}

// Pictures load a few at a time, so that a decision never waits behind them for a connection.
class Loader {
  #images = new Map(); // by address, the longest unused first
  #wanted = [];
  #loading = 0;

  constructor(atOnce, kept, onload) {
    Object.assign(this, { atOnce, kept, onload });
  }

  // The decoded image, or an Error; undefined while it is on its way.
  get(address) {
    return this.#images.get(address) ?? undefined;
  }

  // Replaces what was wanted before. The most urgent comes first.
  want(addresses) {
    this.#wanted = addresses;
    for (const address of addresses.filter((each) => this.#images.has(each))) {
      const image = this.#images.get(address);
      this.#images.delete(address);
      this.#images.set(address, image);
    }
    for (const address of addresses) {
      if (this.#loading < this.atOnce && !this.#images.has(address)) this.#load(address);
    }
  }

  async #load(src) {
    this.#loading++;
    this.#images.set(src, null);
    const image = element("img", { src, alt: "", draggable: false });
    // A browser may decline to decode a huge picture ahead of time, and still show it.
    await image.decode().catch(() => {});
    this.#images.set(src, image.naturalWidth ? image : new Error("This picture cannot be shown."));
    this.#loading--;
    for (const address of this.#images.keys()) {
      if (this.#images.size <= this.kept) break;
      if (!this.#wanted.includes(address)) this.#images.delete(address);
    }
    this.want(this.#wanted);
    this.onload();
  }
}
