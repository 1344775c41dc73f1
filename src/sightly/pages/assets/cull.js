// The culling page: a grid of stacks, and a viewer. Only what is in sight is in the document.
const main = $("main");
const scroller = $("#scroller");
const GAP = 22;
const NARROWEST_CARD = 270;

let stacks = new Map(); // each stack's frames in time order, by the stack's number
let tiles = []; // the grid's places in order: each holds a closed stack's frames, or one frame
let current = null; // the outlined frame, which keys act on
let beside = null; // the frame that it is compared with
let isBesideFirst = true;
let zoom = null; // the middle of what shows at 100%, as shares of width and height
let isViewing = false;
let undone = null; // stays on top of its stack while it is outlined, to show what was undone
const spread = new Set();
const cards = new Map();

let isDrawingDue = false;
function drawSoon() {
  if (isDrawingDue) return;
  isDrawingDue = true;
  requestAnimationFrame(() => {
    isDrawingDue = false;
    draw();
  });
}
const thumbnails = new Loader(3, 600, drawSoon);
const enlargements = new Loader(2, 12, drawSoon);

// What is listed, and in what order.

const stackOf = (frame) => stacks.get(frame.stack);
const isDecided = (frame) => frame.flag !== "none" || frame.stars > 0;
const placeOf = (frame) => tiles.findIndex((tile) => tile.includes(frame));
const topOf = (frames) =>
  frames.find((frame) => frame.flag === "pick") ?? frames.find((frame) => frame.best) ?? frames[0];
const faceOf = (tile) => (tile.includes(current) ? current : topOf(tile));
const isOpen = (frames) =>
  !frames.some((frame) => frame.flag === "pick" || frame.stars) && !frames.every(isDecided);
const FRAME_FILTERS = {
  picks: (frame) => frame.flag === "pick",
  starred: (frame) => frame.stars > 0,
  rejected: (frame) => frame.flag === "reject",
};

function arrange() {
  const before = current && placeOf(current);
  stacks = Map.groupBy(shoot.frames.toSorted((a, b) => a.place - b.place), (frame) => frame.stack);
  const show = $("#show").value;
  const filter = FRAME_FILTERS[show];
  // The outlined frame stays listed, or a decision would put another under the next key.
  let listed = [...stacks.values()];
  if (filter) {
    listed = listed.flat().filter((frame) => filter(frame) || frame === current).map((frame) => [frame]);
  } else if (show === "undecided") {
    listed = listed.filter((frames) => isOpen(frames) || frames.includes(current));
  }
  if ($("#sort").value === "best") {
    const scoreOf = (frames) => topOf(frames).score ?? -Infinity;
    listed.sort((a, b) => scoreOf(b) - scoreOf(a) || 0);
  }
  tiles = listed.flatMap((frames) => (spread.has(frames[0].stack) ? frames.map((f) => [f]) : [frames]));
  current ??= tiles.length ? topOf(tiles[0]) : null;

  // As scores and stacks come in, the grid moves around the outlined picture.
  const { columns, rowHeight } = layOut();
  const card = cards.get(current);
  if (before !== null && card && isInSight(card, main.offsetTop)) {
    const rows = Math.floor(placeOf(current) / columns) - Math.floor(before / columns);
    scroller.scrollTop += rows * rowHeight;
  }
  if (current && !isViewing && current !== undone) current = topOf(tiles[placeOf(current)]);
  drawHeader();
  draw();
}

function drawHeader() {
  const count = (filter) => shoot.frames.filter(filter).length;
  const picks = count(FRAME_FILTERS.picks);
  const figures = { shots: shoot.frames.length, picked: picks, rejected: count(FRAME_FILTERS.rejected) };
  $("#tally").replaceChildren(
    ...Object.entries(figures).map(([name, number]) =>
      element("span", {}, element("b", {}, whole(number)), ` ${name}`),
    ),
  );
  $("#activity").textContent = $("#activity").title = shoot.activity;
  $("#progress").style.width = `${100 * shoot.progress}%`;
  $("#progress").hidden = shoot.progress === 1;
  $("#export").disabled = !picks;
  $("#exporting h2").textContent = `Export ${whole(picks)} ${picks === 1 ? "pick" : "picks"}`;
}

// One frame, as a card or a pane.

function makeHolder(className) {
  const frame = element("div", { className: "frame" }, element("span", { className: "badge reason" }));
  const holder = element("article", { className }, frame, $("#marks").content.cloneNode(true));
  const toggle = (field, value, off) => {
    setCurrent(holder.frame);
    decide([[holder.frame, { [field]: holder.frame[field] === value ? off : value }]]);
    draw();
  };
  addStars(holder, (stars) => toggle("stars", stars, 0));
  for (const flag of ["pick", "reject"]) $(`.${flag}`, holder).onclick = () => toggle("flag", flag, "none");
  return holder;
}

function drawState(holder, frame) {
  holder.classList.toggle("picked", frame.flag === "pick");
  holder.classList.toggle("rejected", frame.flag === "reject");
  holder.classList.toggle("best", frame.best);
}

function drawMarks(holder, frame) {
  if (holder.frame !== frame) drawName($(".file", holder), frame.name);
  holder.frame = frame;
  holder.classList.toggle("current", frame === current);
  holder.ariaCurrent = frame === current;
  drawState(holder, frame);
  drawStars(holder, frame.stars);
  $(".score", holder).textContent = frame.score?.toFixed(1) ?? "";
  $(".reason", holder).textContent = frame.reason;
}

// Puts the first of `images` that has loaded into a frame's box.
function drawImage(box, frame, images, isShared = true) {
  const image = images.find((each) => each?.src) ?? images.find(Boolean);
  if (box.image === image && (isShared || box.contains(image))) return;
  box.image = image;
  $("img, .problem", box)?.remove();
  if (image?.src) box.append(isShared ? image.cloneNode() : image);
  else if (image) box.append(element("p", { className: "problem" }, frame.error ?? image.message));
}

const thumbnailOf = (frame) => thumbnails.get(`small/${frame.id}`);

function draw() {
  document.body.classList.toggle("viewing", isViewing);
  $("#viewer").hidden = !isViewing;
  $("#empty").hidden = tiles.length > 0;
  if (isViewing) drawViewer();
  else drawGrid();
}

// The grid.

function layOut() {
  const room = scroller.clientWidth - GAP;
  const columns = Math.max(1, Math.floor(room / (NARROWEST_CARD + GAP)));
  const width = room / columns - GAP;
  const rowHeight = Math.round(width * 0.72) + 40 + GAP;
  $("#grid").style.height = `${Math.ceil(tiles.length / columns) * rowHeight + GAP}px`;
  return { columns, width, rowHeight };
}

function makeCard() {
  const card = Object.assign(makeHolder("panel card"), { role: "listitem" });
  const count = element("button", { className: "badge count", tabIndex: -1 });
  count.onclick = (event) => {
    event.stopPropagation();
    setCurrent(card.frame);
    toggleSpread();
  };
  $(".frame", card).append(count);
  $(".frame", card).onclick = () => openViewer(card.frame);
  $(".file", card).onclick = () => goTo(card.frame);
  return card;
}

function drawGrid() {
  const { columns, width, rowHeight } = layOut();
  const first = columns * Math.floor(scroller.scrollTop / rowHeight);
  const stop = first + columns * (Math.ceil(scroller.clientHeight / rowHeight) + 2);
  const faces = tiles.slice(first, stop).map(faceOf);
  for (const [frame, card] of cards) {
    if (faces.includes(frame)) continue;
    if (card.contains(document.activeElement)) main.focus();
    card.remove();
    cards.delete(frame);
  }
  faces.forEach((frame, offset) => {
    const place = first + offset;
    if (!cards.has(frame)) cards.set(frame, $("#grid").appendChild(makeCard()));
    const card = cards.get(frame);
    const isStack = tiles[place].length > 1;
    const isSpread = spread.has(frame.stack) && stackOf(frame).length > 1;
    drawMarks(card, frame);
    drawImage($(".frame", card), frame, [thumbnailOf(frame)]);
    card.classList.toggle("stack", isStack);
    card.classList.toggle("spread", isSpread);
    $(".count", card).textContent = isStack ? `${tiles[place].length} frames` : isSpread ? "close" : "";
    Object.assign(card.style, {
      left: `${GAP + (place % columns) * (width + GAP)}px`,
      top: `${GAP + Math.floor(place / columns) * rowHeight}px`,
      width: `${width}px`,
      height: `${rowHeight - GAP}px`,
    });
  });
  const ahead = tiles.slice(stop, stop + 3 * columns).map(faceOf);
  thumbnails.want([...faces, ...ahead].map((frame) => `small/${frame.id}`));
}

function toggleSpread() {
  if (!spread.delete(current.stack)) spread.add(current.stack);
  arrange();
  goTo(current);
}

// The viewer.

const panes = [makePane(), makePane()];

function makePane() {
  const pane = $("#panes").appendChild(makeHolder("panel pane"));
  const box = $(".frame", pane);
  box.append(element("span", { className: "badge loading" }));
  let dragged = 0;
  box.onpointerdown = (event) => {
    dragged = 0;
    box.setPointerCapture(event.pointerId);
  };
  const pan = (across, down) => {
    const image = $("img", box);
    if (!zoom || !image) return;
    const slide = (middle, by, shown, size) => {
      const margin = Math.min(0.5, shown / size / 2);
      return clamp(clamp(middle, margin, 1 - margin) + by / size, margin, 1 - margin);
    };
    zoom.x = slide(zoom.x, across, box.clientWidth, image.width);
    zoom.y = slide(zoom.y, down, box.clientHeight, image.height);
    draw();
  };
  box.onpointermove = ({ buttons, movementX, movementY }) => {
    if (!buttons) return;
    dragged += Math.abs(movementX) + Math.abs(movementY);
    pan(-movementX, -movementY);
  };
  box.addEventListener("wheel", ({ deltaX, deltaY }) => pan(deltaX, deltaY), { passive: true });
  box.onclick = (event) => {
    if (dragged > 4) return;
    if (pane.frame !== current) setCurrent(pane.frame);
    else zoom = zoom ? null : pointedAt(box, event);
    draw();
  };
  return pane;
}

function pointedAt(box, { clientX, clientY }) {
  const { naturalWidth = 1, naturalHeight = 1 } = $("img", box) ?? {};
  const { left, top, width, height } = box.getBoundingClientRect();
  const scale = Math.min(width / naturalWidth, height / naturalHeight);
  return {
    x: 0.5 + (clientX - left - width / 2) / (scale * naturalWidth),
    y: 0.5 + (clientY - top - height / 2) / (scale * naturalHeight),
  };
}

function drawPane(pane, frame) {
  const box = $(".frame", pane);
  const full = zoom ? enlargements.get(`full/${frame.id}`) : undefined;
  const large = enlargements.get(`large/${frame.id}`);
  drawMarks(pane, frame);
  drawImage(box, frame, [full, large, thumbnailOf(frame)], !full && !large);
  // A stand-in looks soft, and must not be taken for the frame.
  $(".loading", box).textContent = (zoom ? full : large) ? "" : "Loading…";
  box.classList.toggle("zoomed", Boolean(zoom));
  const image = $("img", box);
  if (!image) return;
  const width = (full?.naturalWidth ?? frame.width) / devicePixelRatio;
  const height = (width * image.naturalHeight) / image.naturalWidth;
  const start = (middle, shown, size) =>
    size < shown ? (shown - size) / 2 : clamp(shown / 2 - middle * size, shown - size, 0);
  image.style.cssText =
    zoom && width
      ? `width: ${width}px; height: ${height}px;
         left: ${Math.round(start(zoom.x, box.clientWidth, width))}px;
         top: ${Math.round(start(zoom.y, box.clientHeight, height))}px`
      : "";
}

function drawViewer() {
  const shown = !beside ? [current] : isBesideFirst ? [beside, current] : [current, beside];
  panes[1].hidden = !beside;
  shown.forEach((frame, place) => drawPane(panes[place], frame));
  $("#compare").ariaPressed = Boolean(beside);
  $("#zoom").ariaPressed = Boolean(zoom);

  const stack = stackOf(current);
  const first = clamp(stack.indexOf(current) - 15, 0, Math.max(0, stack.length - 30));
  const near = stack.slice(first, first + 30);
  const strip = $("#strip");
  while (strip.children.length > near.length) strip.lastChild.remove();
  near.forEach((frame, place) => {
    const button = strip.children[place] ?? strip.appendChild(makeStripButton());
    Object.assign(button, { title: frame.name, onclick: () => goTo(frame) });
    drawState(button, frame);
    drawImage(button, frame, [thumbnailOf(frame)]);
    button.classList.toggle("shown", shown.includes(frame));
    const flag = { pick: "✓", reject: "✕" }[frame.flag];
    $(".badge", button).textContent = flag ?? (frame.best ? "best" : frame.soft ? "soft" : "");
  });

  const coming = [frameAfter(1), topAfter(1), frameAfter(2), frameAfter(-1), frameAfter(3)];
  const addresses = (size, frames) => frames.map((frame) => `${size}/${frame.id}`);
  const [size, count] = zoom ? ["full", 2] : ["large", coming.length];
  enlargements.want(addresses(size, [...shown, ...coming.slice(0, count)]));
  thumbnails.want(addresses("small", [...shown, ...near, ...coming]));
}

function makeStripButton() {
  const button = element("button", { className: "frame", tabIndex: -1 });
  button.append(element("span", { className: "badge" }));
  button.onfocus = () => main.focus();
  return button;
}

function openViewer(frame) {
  setCurrent(frame);
  if (!isViewing) history.pushState({ ...remembered(), isViewing: true }, "");
  isViewing = true;
  draw();
}

function toggleCompare() {
  openViewer(current);
  if (beside) {
    beside = null;
  } else {
    const stack = stackOf(current);
    const rival = topOf(stack) !== current ? topOf(stack) : stack.find((frame) => frame !== current);
    beside = rival ?? [frameAfter(1), frameAfter(-1)].find((frame) => frame !== current);
    isBesideFirst = beside?.place < current.place;
  }
  draw();
}

function toggleZoom() {
  zoom = zoom ? null : { x: 0.5, y: 0.5 };
  openViewer(current);
}

// Moving.

function frameAfter(steps) {
  const order = tiles.flat().filter((frame) => frame !== beside);
  return order[clamp(order.indexOf(current) + steps, 0, order.length - 1)];
}

function topAfter(steps) {
  return faceOf(tiles[clamp(placeOf(current) + steps, 0, tiles.length - 1)]);
}

function setCurrent(frame) {
  if (frame === beside) {
    [beside, isBesideFirst] = [current, !isBesideFirst];
  } else if (beside && frame.stack !== beside.stack && stackOf(frame).length > 1) {
    const others = stackOf(frame).filter((other) => other !== frame);
    beside = topOf(others);
  }
  current = frame;
  if (frame !== undone) undone = null;
  if (placeOf(frame) < 0) arrange();
}

function goTo(frame) {
  setCurrent(frame);
  const { columns, rowHeight } = layOut();
  const top = Math.floor(placeOf(frame) / columns) * rowHeight;
  scroller.scrollTop = clamp(scroller.scrollTop, top + rowHeight + GAP - scroller.clientHeight, top);
  draw();
  if (isViewing) $("#strip .shown")?.scrollIntoView({ block: "nearest", inline: "nearest" });
}

// If the outline is out of sight, a key only brings it to a picture that is in sight.
function isOutlineInSight() {
  const hadFocus = main.contains(document.activeElement);
  main.focus();
  if (isViewing) return hadFocus;
  drawGrid();
  const inSight = [...cards.values()].filter((card) => isInSight(card, main.offsetTop));
  if (inSight.includes(cards.get(current))) return hadFocus;
  inSight.sort((a, b) => placeOf(a.frame) - placeOf(b.frame));
  goTo((inSight.find((card) => card.matches(":hover")) ?? inSight[0])?.frame ?? current);
  return false;
}

function decideAndGoOn(change) {
  // In the grid a closed stack is rejected whole; else its next frame would take its place.
  const isWhole = !isViewing && change.flag === "reject";
  const others = isWhole ? tiles[placeOf(current)].filter((f) => f !== current && !isDecided(f)) : [];
  decide([current, ...others].map((frame) => [frame, change]));
  goTo(isViewing ? frameAfter(1) : topAfter(1));
}

function keepOnly() {
  const others = stackOf(current).filter((frame) => frame !== current && !isDecided(frame));
  const change = { flag: current.bracket ? "pick" : "reject" };
  decide([[current, { flag: "pick" }], ...others.map((frame) => [frame, change])]);
  const next = tiles.slice(placeOf(current)).find((tile) => tile[0].stack !== current.stack);
  if (next) goTo(topOf(next));
}

const DECISION_KEYS = {
  p: () => decideAndGoOn({ flag: "pick" }),
  x: () => decideAndGoOn({ flag: "reject" }),
  u: () => decide([[current, { flag: "none" }]]),
  k: keepOnly,
  0: () => decide([[current, { stars: 0 }]]),
  ...Object.fromEntries([1, 2, 3, 4, 5].map((stars) => [stars, () => decideAndGoOn({ stars })])),
};
const rowLength = () => (isViewing ? 1 : layOut().columns);
const OTHER_KEYS = {
  arrowleft: () => goTo(isViewing ? frameAfter(-1) : topAfter(-1)),
  arrowright: () => goTo(isViewing ? frameAfter(1) : topAfter(1)),
  arrowup: () => goTo(topAfter(-rowLength())),
  arrowdown: () => goTo(topAfter(rowLength())),
  home: () => goTo(topAfter(-Infinity)),
  end: () => goTo(topAfter(Infinity)),
  enter: () => openViewer(current),
  escape: () => isViewing && history.back(),
  s: toggleSpread,
  c: toggleCompare,
  z: toggleZoom,
};

function onKey(event) {
  const key = event.key.toLowerCase();
  if (!current || event.altKey || event.target.closest("select, dialog")) return;
  if (key === "enter" && event.target.matches("header button, nav button, .message button")) return;
  if (event.ctrlKey || event.metaKey) {
    if (key !== "z" || event.shiftKey) return;
    main.focus();
    undo((frame) => goTo((undone = frame)));
  } else if (key in DECISION_KEYS) {
    if (!event.repeat && isOutlineInSight()) DECISION_KEYS[key]();
  } else if (key in OTHER_KEYS) {
    if (isOutlineInSight() || ["home", "end", "escape"].includes(key)) OTHER_KEYS[key]();
  } else {
    return;
  }
  event.preventDefault();
}

async function runTask(button, meanwhile, route, body) {
  const label = button.textContent;
  Object.assign(button, { textContent: meanwhile, inert: true });
  main.focus();
  try {
    await saving;
    tell("#news", (await call(route, body)).message);
    await refresh();
  } catch (error) {
    tell("#failure", error.message);
  }
  Object.assign(button, { textContent: label, inert: false });
}

function followHistory() {
  isViewing = Boolean(remembered().isViewing && current);
  if (!isViewing) beside = zoom = null;
  main.focus();
  arrange();
  if (current) goTo(current);
}

async function start() {
  const { show = "all", sort = "time" } = remembered();
  $("#show").value = show;
  $("#sort").value = sort;
  await follow();
  current = shoot.frames[sessionStorage.getItem(location.pathname) ?? -1] ?? null;
  shoot.onchange = arrange;
  followHistory();

  for (const menu of [$("#show"), $("#sort")]) {
    menu.onchange = () => {
      remember({ [menu.id]: menu.value });
      current = beside = null;
      if (isViewing) history.back();
      isViewing = false;
      scroller.scrollTop = 0;
      arrange();
    };
    afterChoosing(menu, () => main.focus());
  }
  for (const button of document.querySelectorAll(".message button")) {
    button.onclick = () => {
      button.parentElement.hidden = true;
      main.focus();
    };
  }
  $("#close").onclick = () => history.back();
  $("#compare").onclick = toggleCompare;
  $("#zoom").onclick = toggleZoom;
  $("#learn").onclick = () => runTask($("#learn"), "Learning…", "learn", {});
  $("#export").onclick = () => $("#exporting").showModal();
  $("#exporting").onclose = () => main.focus();
  $("#exporting form").onsubmit = ({ target: { elements }, submitter }) => {
    const body = { folder: elements.folder.value, write_stars: elements.stars.checked };
    if (submitter.value === "export") runTask($("#export"), "Copying…", "export", body);
  };
  scroller.onscroll = drawSoon;
  new ResizeObserver(drawSoon).observe(main);
  addEventListener("keydown", onKey);
  addEventListener("popstate", () => {
    remember({ show: $("#show").value, sort: $("#sort").value });
    followHistory();
  });
  addEventListener("pagehide", () => sessionStorage.setItem(location.pathname, current?.id));
}

start();
