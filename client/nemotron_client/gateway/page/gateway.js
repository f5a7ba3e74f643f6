// Calls to the gateway. Addresses are relative, so that a proxy may serve the page under any path.

export class Gateway {
  #key;

  constructor(key) {
    this.#key = key;
  }

  async post(path, body) {
    const headers = this.#key ? { Authorization: `Bearer ${this.#key}` } : {};
    const response = await fetch(`captions/${path}`, { method: "POST", headers, body: JSON.stringify(body) });
    if (response.ok) return response;
    const { error } = await response.json().catch(() => ({}));
    throw Object.assign(new Error(error?.message ?? `HTTP ${response.status}`), { status: response.status });
  }

  // Calls `sendAudio` with a function that sends, and `show` with each event. Resolves when done or aborted.
  caption(request, sendAudio, show, signal) {
    const url = new URL("captions", location.href);
    url.protocol = url.protocol.replace("http", "ws");
    // A subprotocol may hold few marks besides %.
    const key = this.#key.replace(/\W/g, (mark) => `%${mark.charCodeAt(0).toString(16)}`);
    const socket = new WebSocket(url, key ? ["realtime", `openai-insecure-api-key.${key}`] : []);
    return new Promise((resolve, reject) => {
      signal.onabort = resolve;
      socket.onopen = () => {
        socket.send(JSON.stringify(request));
        sendAudio((data) => socket.readyState === WebSocket.OPEN && socket.send(data));
      };
      socket.onmessage = ({ data }) => {
        const event = JSON.parse(data);
        if (event.type === "error") reject(new Error(event.error.message));
        else if (event.type === "done") resolve();
        else show(event);
      };
      socket.onclose = () => reject(new Error("The connection to the gateway was refused or lost."));
    }).finally(() => socket.close());
  }
}
