// What the reader has chosen lives in the URL alone, as in #instances?instances.search=f16&instances.page=2.
// A control changes the URL, and a section draws what the URL says. So links, reloading and Back all work.

let address;
const views = [];
const hashOf = (id, choices) => `#${id}${choices.size ? `?${choices}` : ""}`;

// One section's part of the URL.
class View {
  #drawers = [];
  #drawn = null;

  constructor(id) {
    this.section = byId(id);
    this.prefix = `${id}.`;
    views.push(this);
  }

  get(name) {
    return address.get(this.prefix + name) ?? "";
  }

  all(name) {
    return address.getAll(this.prefix + name);
  }

  // A text that changes whenever one of its choices does, other than those named.
  choices(...except) {
    const isOwn = ([name]) =>
      name.startsWith(this.prefix) && !except.includes(name.slice(this.prefix.length));
    return JSON.stringify([...address].filter(isOwn));
  }

  // A link that makes one choice and no other.
  link(name, value) {
    return hashOf(this.section.id, new URLSearchParams({ [this.prefix + name]: value }));
  }

  // Any change but one to `open` starts the list afresh. Keystrokes in one box are one step of the history.
  change(values, typedIn = null) {
    for (const [name, value] of Object.entries({ page: "", open: "", ...values })) {
      address.delete(this.prefix + name);
      for (const each of [value].flat()) if (each) address.append(this.prefix + name, each);
    }
    const url = location.href.split("#")[0] + hashOf(this.section.id, address);
    drawViews();
    if (typedIn && history.state?.typedIn === typedIn) history.replaceState({ typedIn }, "", url);
    else history.pushState({ typedIn }, "", url);
  }

  onDraw(drawer) {
    this.#drawers.push(drawer);
  }

  draw() {
    if (this.#drawn === this.choices()) return;
    this.#drawn = this.choices();
    for (const drawer of this.#drawers) drawer();
  }
}

function drawViews() {
  for (const view of views) view.draw();
  for (const link of document.querySelectorAll("nav a")) link.href = hashOf(link.dataset.section, address);
}

function scrollToChoice() {
  const id = location.hash.slice(1).split("?")[0];
  const section = id && byId(id);
  if (section) (section.querySelector(".open") ?? section).scrollIntoView();
}

// A step of the history has no state until it has been shown. After that, the browser restores its scrolling.
function followAddress() {
  address = new URLSearchParams(location.hash.replace(/^[^?]*/, ""));
  drawViews();
  if (history.state) return;
  history.replaceState({}, "");
  scrollToChoice();
}

addEventListener("popstate", followAddress);
// A link to the very URL that is shown makes no new step.
addEventListener("click", ({ target }) => target.closest("a")?.hash === location.hash && scrollToChoice());
