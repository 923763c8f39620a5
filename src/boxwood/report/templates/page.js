const all = (parent, selector) => [...parent.querySelectorAll(selector)];

// Cards are filtered by the section's menus, and shown a batch at a time.
for (const section of all(document, "section:has([data-filter])")) {
  const BATCH = 24;
  const menus = all(section, "[data-filter]"), cards = all(section, ".card");
  const more = section.querySelector(".more");
  const show = (limit) => {
    const matching = cards.filter((card) =>
      menus.every(({ value, dataset }) => !value || card.dataset[dataset.filter].split(" ").includes(value)));
    const shown = new Set(matching.slice(0, limit));
    for (const card of cards) card.hidden = !shown.has(card);
    section.querySelector("output").value = matching.length ? `${shown.size} of ${matching.length} shown` : "None to show";
    more.hidden = shown.size === matching.length;
    more.onclick = () => show(limit + 2 * BATCH);
  };
  for (const menu of menus) menu.onchange = () => show(BATCH);
  addEventListener("pageshow", () => show(BATCH)); // by then a reload has restored the menus
  show(BATCH);
}

// A legend's button picks one series out of the section's charts.
for (const button of all(document, "[data-series]")) {
  button.onclick = () => {
    const section = button.closest("section"), picking = button.ariaPressed !== "true";
    for (const other of all(section, "[data-series]")) other.ariaPressed = picking && other === button;
    for (const series of all(section, ".chart [id*='series-']")) {
      const isPicked = series.id.endsWith(`-${button.dataset.series}`);
      series.classList.toggle("picked", picking && isPicked);
      series.classList.toggle("dimmed", picking && !isPicked);
    }
  };
}

// A column's heading sorts its table: the first column as text, the others as numbers.
for (const heading of all(document, ".sortable thead th")) {
  heading.tabIndex = 0;
  heading.onkeydown = (event) => event.key === "Enter" && heading.click();
  heading.onclick = () => {
    const body = heading.closest("table").tBodies[0], sign = heading.ariaSort === "ascending" ? -1 : 1;
    const text = (row) => row.cells[heading.cellIndex].textContent;
    const number = (row) => parseFloat(text(row).replaceAll(",", ""));
    const order = heading.cellIndex
      ? (a, b) => isNaN(number(a)) - isNaN(number(b)) || sign * (number(a) - number(b))
      : (a, b) => sign * text(a).localeCompare(text(b));
    body.append(...[...body.rows].sort(order));
    for (const other of heading.parentNode.cells) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
  };
}
