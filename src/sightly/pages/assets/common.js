// Shared by every page. Names and errors reach a page as text and attributes, never as HTML.
const $ = (selector, within = document) => within.querySelector(selector);
const whole = (number) => number.toLocaleString("en-US");
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// A camera's files differ at the end of their names, so a long name gives way in the middle.
function drawName(host, path) {
  const letters = [...path.split("/").pop()];
  const parts = [letters.slice(0, -10), letters.slice(-10)];
  host.replaceChildren(...parts.map((part) => element("span", {}, part.join(""))));
  host.title = path;
}

function addStars(host, onRate) {
  for (const rating of [1, 2, 3, 4, 5]) {
    const onclick = () => onRate(rating);
    const star = element("button", { onclick, tabIndex: -1, ariaLabel: `Rate ${rating} of 5` });
    $(".stars", host).append(star);
  }
}

function drawStars(host, rating) {
  [...$(".stars", host).children].forEach((star, place) => {
    star.classList.toggle("on", place < rating);
    star.ariaPressed = place + 1 === rating;
  });
}

// Whether enough of an element shows, below `top`, for a person to know what a key would act on.
function isInSight(shown, top) {
  const box = shown.getBoundingClientRect();
  const height = Math.min(box.bottom, innerHeight) - Math.max(box.top, top, 0);
  return height > 0 && height >= Math.min(box.height, innerHeight - top) / 2;
}

// A choice with the mouse, or Enter, hands the keys back. Arrows may go on through a closed menu.
function afterChoosing(field, giveBack) {
  let isStepping = false;
  field.addEventListener("pointerdown", () => (isStepping = false));
  field.addEventListener("keyup", () => (isStepping = false));
  field.addEventListener("keydown", ({ key }) => {
    isStepping = key !== "Enter";
    if (key === "Escape" || (key === "Enter" && field.tagName !== "SELECT")) setTimeout(giveBack);
  });
  if (field.type !== "search") field.addEventListener("change", () => isStepping || giveBack());
}

// What a tab keeps over a reload lives in its history, where Back also finds it.
const remembered = () => history.state ?? {};
const remember = (settings) => history.replaceState({ ...remembered(), ...settings }, "");
