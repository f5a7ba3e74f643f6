// Transcribes a file into the transcript.

import { END } from "./gateway.js";

const PIECE_BYTES = 1 << 20;

// With `replace`, the earlier text goes only once the file has given some of its own.
export async function upload(gateway, transcript, file, settings, replace, signal) {
  let part;
  const show = (event) => {
    if (!part && replace) transcript.clear();
    part ??= transcript.add(file.name, transcript.end);
    part.take(event);
  };
  const call = await gateway.open(settings, show, signal);
  for (let at = 0; at < file.size; at += PIECE_BYTES) call.send(file.slice(at, at + PIECE_BYTES));
  call.send(END);
  await call.ended.finally(() => part?.close());
}
