// Small helpers for the page's elements.

export const $ = (id) => document.getElementById(id);

export function create(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Unlike `disabled`, this lets a button keep the keyboard's focus.
export function enable(button, enabled) {
  button.setAttribute("aria-disabled", !enabled);
}

// The second click of a double click, and a key that is held down, are no press.
export function onPress(button, act) {
  button.onclick = (event) => {
    if (button.getAttribute("aria-disabled") !== "true" && event.detail < 2) act();
  };
  button.onkeydown = (event) => {
    if (event.repeat && event.key === "Enter") event.preventDefault();
  };
}
