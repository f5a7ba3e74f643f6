// Calls to the gateway. Addresses are relative, so that a proxy may serve the page under any path.

export const END = new Int16Array(); // of a call's audio

// `code` and `reason` are the gateway's own. The code is "unreachable" if it gave no answer.
export class GatewayError extends Error {
  constructor({ message, code, reason }, accepted = false) {
    super(message);
    Object.assign(this, { code, reason, accepted }); // accepted: the settings had passed, so the audio is at fault
  }
}

export class Gateway {
  key = "";

  // What the pickers offer for this model, or without one for the default.
  async choices(model = "") {
    const headers = this.key ? { Authorization: `Bearer ${this.#encodedKey(String.fromCharCode)}` } : {};
    let response, answer;
    try {
      response = await fetch(`captions/choices?${new URLSearchParams({ model })}`, { method: "POST", headers });
      answer = await response.json();
    } catch (error) {
      throw new GatewayError({ code: "unreachable", message: response ? `HTTP ${response.status}` : error.message });
    }
    if (!response.ok) throw new GatewayError(answer.error ?? { message: `HTTP ${response.status}` });
    return answer;
  }

  // Resolves once the gateway has accepted `request`. `show` then gets each event, until `ended` settles.
  async open(request, show, signal) {
    signal.throwIfAborted();
    const url = new URL("captions", location.href);
    url.protocol = url.protocol.replace("http", "ws");
    const key = this.#encodedKey((byte) => `%${byte.toString(16).padStart(2, "0")}`); // a subprotocol holds few marks
    const socket = new WebSocket(url, key ? ["realtime", `openai-insecure-api-key.${key}`] : []);
    const [ready, done] = [Promise.withResolvers(), Promise.withResolvers()];
    let accepted = false;
    signal.addEventListener("abort", () => done.reject(signal.reason));
    socket.onopen = () => socket.send(JSON.stringify(request));
    socket.onmessage = ({ data }) => {
      const event = JSON.parse(data);
      if (event.type === "ready") ready.resolve((accepted = true));
      else if (event.type === "error") done.reject(new GatewayError(event.error, accepted));
      else if (event.type === "done") done.resolve();
      else show(event);
    };
    socket.onclose = ({ code }) =>
      done.reject(new GatewayError({ code: "unreachable", message: `The WebSocket closed with code ${code}.` }));
    const ended = done.promise.finally(() => socket.close());
    await Promise.race([ready.promise, ended]);
    return { send: (data) => socket.readyState === WebSocket.OPEN && socket.send(data), close: done.resolve, ended };
  }

  // Byte by byte in UTF-8, since neither a header nor a subprotocol can hold a character such as a curly quote.
  #encodedKey(write) {
    return Array.from(new TextEncoder().encode(this.key), (byte) => write(byte)).join("");
  }
}
