"""Greedy decoding that prefers a request's phrases, and changes the text only where a whole phrase comes out.

Where one of the model's likelier tokens goes on with a phrase, the decoder marks its place and takes that token on
trial. If the phrase is completed within its allowance, and the word ends there, the trial stands. Otherwise the decoder
goes back to the mark and takes the model's own token. A trial that is open when a stream's frames run out goes back
too, and its frames are held for the next span, so a stream decodes as if it had come in one piece.

What this adds to a step has fixed shapes and never asks the host anything, so a CUDA graph can hold it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nemotron_server.config import ModelConfig
from nemotron_server.engine.decoding import GreedyDecoder, Span
from nemotron_server.engine.phrases import KEY_BITS, SPACE_HASH, Phrases, Spellings, ended, key_of
from nemotron_server.engine.tokens import Tokens
from nemotron_server.executors.base import MAX_SEQUENCES, RECORD_FIELDS, Executor
from nemotron_server.executors.batch import DISCARD, FIRST_SLOT

_CANDIDATES = 32  # the model's likeliest tokens
_LETTER_MERIT = 1.5  # nats; among tokens that fit, a longer one is further along
_PATIENCE, _LONGEST_TRIAL = 8, 128  # frames: from one token of a trial to the next, and in all
_MATCHES = 3  # followed at once, since one phrase can begin inside another
_NO_MATCH = 0x2545F4914F6CDD1D  # any number that is the hash of no text

TABLE_KEYS, _TABLE_LISTS = 2 ** (63 - KEY_BITS), 4 * MAX_SEQUENCES
_UNUSED_KEY = 2**63 - 1


class BoostedSpan(NamedTuple):
    span: Span
    phrases: Phrases
    pauses: Sequence[int] = ()  # from its first frame: where the sound stops, which no trial waits through


class _Table:
    """The lists in recent use, end to end. A key begins with its list's offset, so the whole table stays sorted."""

    def __init__(self, device: torch.device, room: int) -> None:
        self.room = room
        self._keys = torch.full((room,), _UNUSED_KEY, device=device)
        self._allowances = torch.empty(room, device=device)
        self._tags: dict[Phrases, int] = {}
        self._used = 0

    def load(self, lists: Sequence[Phrases]) -> list[int]:
        """Return each list's tag. When the table is full it starts afresh, which no sequence's state depends on."""
        needed = sum(len(phrases.keys) for phrases in set(lists) if phrases not in self._tags)
        if self._used + needed >= self.room or len(self._tags) > _TABLE_LISTS:
            self._keys[: self._used] = _UNUSED_KEY
            self._tags, self._used = {}, 0
        for phrases in lists:
            if phrases not in self._tags:
                tag = self._tags[phrases] = self._used << KEY_BITS
                place = slice(self._used, self._used + len(phrases.keys))
                self._keys[place].copy_(torch.from_numpy(phrases.keys | tag))
                self._allowances[place].copy_(torch.from_numpy(phrases.allowances))
                self._used = place.stop
        return [self._tags[phrases] for phrases in lists]

    def allows(self, tags: Tensor, hashes: Tensor, costs: Tensor) -> Tensor:
        """Tell whether each text is in its list, at no more than its allowance."""
        keys = key_of(hashes) | tags
        places = torch.searchsorted(self._keys, keys)  # the last key is always unused, so these are in range
        return (self._keys[places] == keys) & (costs <= self._allowances[places])


class _Place(NamedTuple):
    """All that going back restores. Tensors with one row per sequence, as in `_Trial`."""

    memory: Tensor
    predicted: Tensor
    time: Tensor
    symbols: Tensor
    matches: Tensor  # [B, _MATCHES]: hashes of the phrase prefixes that the text ends with, the longest first
    emitted: Tensor  # the count of tokens so far


class _Trial(NamedTuple):
    open: Tensor
    refused: Tensor  # it has just gone back, so the next token is the model's own
    cost: Tensor  # of its current word
    deadline: Tensor  # the first frame that is too late for its next token


class BoostedDecoder:
    """Runs a step of its own on a GreedyDecoder's lane, working rows and state table."""

    def __init__(
        self,
        config: ModelConfig,
        executor: Executor,
        greedy: GreedyDecoder,
        spellings: Spellings,
        max_frames: int,
        table_keys: int,
    ) -> None:
        """`table_keys` must pass the keys of any one list, and be at most TABLE_KEYS."""
        self._blank, self._greedy = config.blank, greedy
        device = executor.device
        with greedy.lane.active():
            self._table = _Table(device, table_keys)
            columns = (torch.from_numpy(column).to(device) for column in spellings)
            self._hash, self._scale, self._letters, self._after_space, self._ends_word, self._opens_word = columns
            self._age = torch.arange(_MATCHES + 2, 0, -1, device=device)

            def rows(dtype: torch.dtype = torch.int64) -> Tensor:
                return torch.zeros(MAX_SEQUENCES, dtype=dtype, device=device)

            self._tags, self._count = rows(), rows()
            self._limits = torch.zeros(max_frames, dtype=torch.int64, device=device)  # by frame: the latest deadline
            self._matches = torch.full((MAX_SEQUENCES, _MATCHES), _NO_MATCH, device=device)
            self._trial = _Trial(rows(torch.bool), rows(torch.bool), rows(torch.float32), rows())
            self._mark = _Place(*(tensor.clone() for tensor in self._place(MAX_SEQUENCES)))

            # More columns of the state table. An utterance starts as if after a space.
            self._saved_matches = torch.full((FIRST_SLOT + executor.slots, _MATCHES), _NO_MATCH, device=device)
            self._saved_matches[:, 0] = SPACE_HASH
            self._saved_symbols = torch.zeros_like(self._saved_matches[:, 0])
            self._held: dict[int, Tensor] = {}  # frames, by row
        # A graph is recorded while a batch waits, so it holds a single step.
        self._loop = greedy.loop(self._step, RECORD_FIELDS + 1, steps_per_graph=1)

    def decode(self, frames: Tensor, spans: Sequence[BoostedSpan]) -> list[Tokens]:
        """As GreedyDecoder.decode. A span that is not saved settles its trial, and any other may hold frames back."""
        with self._greedy.lane.active():
            return [tokens for group in self._groups(spans) for tokens in self._decode(frames, group)]

    def _groups(self, spans: Sequence[BoostedSpan]) -> Iterator[Sequence[BoostedSpan]]:
        """Split spans, in order, where their lists would overfill the table or held frames the decoder."""
        seen: set[Phrases] = set()
        first = keys = frames = 0
        for index, (span, phrases, _) in enumerate(spans):
            length = span.end - span.first + len(self._held.get(span.resume, ()))
            if keys + len(phrases.keys) >= self._table.room or frames + length > len(self._limits):
                yield spans[first:index]
                first, seen, keys, frames = index, set(), 0, 0
            keys, frames = keys + len(phrases.keys) * (phrases not in seen), frames + length
            seen.add(phrases)
        yield spans[first:]

    def _decode(self, frames: Tensor, spans: Sequence[BoostedSpan]) -> list[Tokens]:
        # A saved time is negative where frames were held, and so points at them once they lie before the span.
        runs, moved, firsts = [], [], [0]
        marks, limits = [], []  # the frames up to each mark have its limit
        for span, _, pauses in spans:
            held = self._held.get(span.resume, frames[:0])
            runs += [held, frames[span.first : span.end]]
            first = firsts[-1] + len(held)
            after = first + span.end - span.first
            moved.append(span._replace(first=first, end=after))
            firsts.append(after)
            stops = [first + pause for pause in pauses]
            marks += [*stops, after]
            limits += [*stops, after if span.save == DISCARD else after + _LONGEST_TRIAL]
        frames = torch.cat(runs)

        size, count = self._loop.size(len(spans)), len(spans)
        resume, save = self._greedy.load(frames, np.array(moved), size)
        place, end = self._place(size), self._greedy.rows(size).end
        self._tags[:count].copy_(torch.tensor(self._table.load([span.phrases for span in spans])))
        self._limits[: len(frames)].copy_(torch.from_numpy(np.repeat(limits, np.diff([0, *marks]))))
        place.matches.copy_(self._saved_matches[resume])
        place.symbols.copy_(self._saved_symbols[resume])
        for tensor in (self._count, *self._trial):
            tensor.zero_()

        records = self._loop.run(count, int(np.diff(firsts).max()))

        undecided = self._trial.open[:size]
        _copy_rows(undecided, self._mark, place)
        kept, waiting = torch.stack([place.emitted, (end - place.time) * undecided])[:, :count].cpu().numpy()
        self._saved_matches.index_copy_(0, save, place.matches)
        self._saved_symbols.index_copy_(0, save, place.symbols * undecided)
        self._greedy.store(save)
        for span, length in zip(moved, waiting.tolist(), strict=True):
            self._held.pop(span.save, None)
            if length:
                self._held[span.save] = frames[span.end - length : span.end].clone()

        # A token stands unless the count later fell below its own.
        counts = records[:, 4]
        lowest = np.minimum(np.minimum.accumulate(counts[::-1])[::-1], kept)
        records[:, 0][lowest < counts] = self._blank
        decoded = self._greedy.emitted(records, np.array(firsts[:-1])).split()
        lengths = zip(decoded, np.diff(firsts).tolist(), waiting.tolist(), strict=True)
        return [tokens._replace(held=range(length - undone, length)) for tokens, length, undone in lengths]

    def _place(self, size: int) -> _Place:
        rows = self._greedy.rows(size)
        return _Place(*rows.saved, rows.symbols, self._matches[:size], self._count[:size])

    def _step(self, out: Tensor) -> None:
        """Fills [6, B]: label, frame, duration, probability, tokens so far, frames left."""
        size = out.shape[1]
        rows = self._greedy.rows(size)
        place, trial, tags = self._place(size), _Trial(*(t[:size] for t in self._trial)), self._tags[:size, None]

        # The model alone decides whether a token comes, when, and for how long.
        time_before, symbols_before = rows.time.clone(), rows.symbols.clone()
        record, scores = out.new_empty(RECORD_FIELDS, size), out.new_zeros(size, self._blank + 1)
        own, frame = self._greedy.choose(rows, record, scores).long(), record[1].long()
        spoken = own != self._blank

        late = trial.open & (frame >= trial.deadline)
        complete = self._table.allows(tags, ended(place.matches), trial.cost[:, None]).any(dim=1)
        trying = trial.open & ~(complete & (late | (spoken & self._ends_word[own])))

        # Add each candidate to each match, and to the empty text unless a trial is under way: [B, candidates, matches].
        best, candidates = scores[:, : self._blank].topk(min(_CANDIDATES, self._blank), dim=1)
        candidates = torch.cat([own[:, None], candidates[:, 1:]], dim=1)  # also in a tie
        gaps, letters = best[:, :1] - best, self._letters[candidates]
        costs = gaps + torch.where(trying[:, None] & ~self._after_space[candidates], trial.cost[:, None], 0.0)
        texts = torch.cat([place.matches, (trying * _NO_MATCH)[:, None]], dim=1)
        longer = texts[:, None] * self._scale[candidates][..., None] + self._hash[candidates][..., None]
        fits = self._table.allows(tags[..., None], longer, costs[..., None]) & (letters > 0)[..., None]
        merit, pick = torch.where(fits.any(dim=2), _LETTER_MERIT * letters - gaps, -torch.inf).max(dim=1)
        found = merit > -torch.inf
        # No trial begins while the model spells a phrase by itself, so what it gets right stays as it is.
        free = trying | ~(trial.refused | fits[:, 0].any(dim=1))
        pick = (pick * (found & spoken & free))[:, None]
        labels, gap = candidates.gather(1, pick)[:, 0], gaps.gather(1, pick)[:, 0]

        failed = trying & (late | (spoken & ~found))
        begun = ~trying & (labels != own)
        here = place._replace(time=frame, symbols=symbols_before * (frame == time_before))
        _copy_rows(begun, here, self._mark)
        trying, emitted = (trying | begun) & ~failed, spoken & ~failed
        labels = torch.where(emitted, labels, self._blank)

        chosen = pick[..., None].expand(-1, 1, _MATCHES + 1)
        texts = torch.cat([longer.gather(1, chosen)[:, 0], torch.full_like(pick, SPACE_HASH)], dim=1)
        alive = torch.cat([fits.gather(1, chosen)[:, 0], (self._opens_word[labels] & ~trying)[:, None]], dim=1)
        oldest = (alive * self._age).topk(_MATCHES, dim=1).indices
        matches = torch.where(alive, texts, _NO_MATCH).gather(1, oldest)
        torch.where(emitted[:, None], matches, place.matches, out=place.matches)
        place.emitted.add_(emitted.long())
        self._greedy.feed(labels.int(), rows)
        _copy_rows(failed, self._mark, place)

        deadline = torch.minimum(frame + _PATIENCE + 1, self._mark.time[:size] + _LONGEST_TRIAL)
        deadline = torch.minimum(deadline, self._limits[frame.clamp(max=len(self._limits) - 1)])
        torch.where(emitted, deadline, trial.deadline, out=trial.deadline)
        torch.where(emitted, costs.gather(1, pick)[:, 0], trial.cost, out=trial.cost)
        trial.open.copy_(trying)
        trial.refused.copy_(failed | (trial.refused & ~spoken))

        left = torch.maximum(rows.end - rows.time, trying & (rows.time >= trial.deadline))  # a late trial takes a step
        probability = record[3] * (-gap).exp()  # the model's own, for the token that was taken
        fields = labels, frame, record[2], probability, place.emitted, left
        torch.stack([part.float() for part in fields], out=out)


def _copy_rows(which: Tensor, source: _Place, target: _Place) -> None:
    """Copy the rows where `which` [B] is true. Either place may have more rows than that."""
    size = len(which)
    for new, old in zip(source, target, strict=True):
        torch.where(which.view(-1, *[1] * (old.dim() - 1)), new[:size], old[:size], out=old[:size])
