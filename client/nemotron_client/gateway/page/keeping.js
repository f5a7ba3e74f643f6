// Keeps the text and the settings through a reload. They stay with this tab, and go when it is closed.

const ITEM = `nemotron-asr captions 1 ${location.pathname}`; // the number is that of the stored form

export function kept() {
  try {
    return JSON.parse(sessionStorage.getItem(ITEM));
  } catch {
    return null; // the browser allows this site no storage
  }
}

export function keepOnLeaving(transcript, pickers) {
  document.onvisibilitychange = window.onpagehide = () => {
    try {
      sessionStorage.setItem(ITEM, JSON.stringify({ transcript, settings: pickers.settings }));
    } catch {
      // Storage is full or forbidden. The question below has been asked all the same.
    }
  };
  // A page cannot tell a reload from the closing of its tab.
  window.onbeforeunload = (event) => {
    if (transcript.unsaved) event.preventDefault();
  };
}
