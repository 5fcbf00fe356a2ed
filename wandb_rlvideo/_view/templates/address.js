// The part of the address after "#". A choice of the user's adds to the history, so that Back undoes it.
class Address {
  #writes = [];
  #timer;
  #known; // as it was last read or written
  #choice = null; // the latest
  #isNewStep = false;

  constructor(onChange) {
    addEventListener("hashchange", () => {
      clearTimeout(this.#timer);
      [this.#choice, this.#isNewStep] = [null, false];
      onChange();
    });
  }

  read() {
    this.#known = location.hash;
    return Object.fromEntries(new URLSearchParams(this.#known.slice(1).replace(/^(?=[^=&]+(&|$))/, "clip=")));
  }

  // Call before a choice is written. Several in a row of one `kind`, as in typing, are undone together.
  beginStep(kind = null) {
    this.#isNewStep ||= kind === null || kind !== this.#choice;
    this.#choice = kind;
  }

  write(state) {
    clearTimeout(this.#timer);
    const hash = `#${new URLSearchParams(Object.entries(state).filter(([, value]) => value || value === 0))}`;
    if (hash === location.hash) return void (this.#isNewStep = false);
    // Browsers drop the writes of a page that makes too many, as under a held key.
    this.#writes = this.#writes.filter((time) => time > performance.now() - 10_000);
    const save = () => {
      if (location.hash !== this.#known) return; // the user has entered another, whose event is on its way
      this.#writes.push(performance.now());
      history[this.#isNewStep ? "pushState" : "replaceState"](null, "", hash);
      [this.#known, this.#isNewStep] = [location.hash, false];
    };
    if (this.#writes.length < 40) save();
    else this.#timer = setTimeout(save, 250);
  }
}
