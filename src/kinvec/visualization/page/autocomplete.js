// Autocompletion of keys and labels in input fields.

const MAX_COMPLETIONS = 8;

/** Enables autocompletion on `input`. Returns a getter of the selected key or typed text. */
function attachAutocomplete(input, onSelect = () => {}) {
  const listbox = getElement("completions");
  let matchingRows = [];
  let activeIndex = -1;
  let selectedKey = null;

  function selectRow(row) {
    selectedKey = keys[row];
    input.value = getDisplayName(row);
    closeListbox();
    onSelect(selectedKey);
  }

  function closeListbox() {
    matchingRows = [];
    activeIndex = -1;
    listbox.hidden = true;
  }

  function createOption(row, index) {
    const name = getDisplayName(row);
    const option = createElement(
      "li",
      { role: "option", ariaSelected: String(index === activeIndex) },
      name,
      name === keys[row] ? null : createElement("small", {}, keys[row]),
    );
    // mousedown fires before blur, which closes the listbox.
    option.onmousedown = (event) => {
      event.preventDefault();
      selectRow(row);
    };
    return option;
  }

  function renderListbox() {
    listbox.replaceChildren(...matchingRows.map(createOption));
    listbox.style.top = `${input.offsetTop + input.offsetHeight}px`;
    listbox.hidden = !matchingRows.length;
  }

  Object.assign(input, { autocomplete: "off", spellcheck: false, onblur: closeListbox });
  input.oninput = () => {
    matchingRows = input.value.trim() ? searchRows(input.value, MAX_COMPLETIONS) : [];
    activeIndex = -1;
    selectedKey = null;
    renderListbox();
  };
  input.onkeydown = (event) => {
    if (event.isComposing || !matchingRows.length) return;
    if (event.key === "ArrowDown") {
      event.preventDefault();
      activeIndex = (activeIndex + 1) % matchingRows.length;
      renderListbox();
    } else if (event.key === "ArrowUp") {
      event.preventDefault();
      activeIndex = (activeIndex > 0 ? activeIndex : matchingRows.length) - 1;
      renderListbox();
    } else if (event.key === "Enter" && activeIndex >= 0) {
      event.preventDefault();
      selectRow(matchingRows[activeIndex]);
    } else if (event.key === "Enter" || event.key === "Escape") closeListbox();
  };
  return () => selectedKey ?? (rowByKey.has(input.value) ? input.value : input.value.trim());
}
