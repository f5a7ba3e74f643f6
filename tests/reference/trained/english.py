"""Trains the small English cache-aware checkpoint from nothing, on one CPU core. Runs in the reference environment.

NeMo's modules learn here from a loss of our own, because NeMo's take seconds a batch on a CPU and cannot be told when
each word was spoken.
"""

import argparse
import io
import math
import random
import sys
import tempfile
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import sentencepiece
import torch
import torch.nn.functional as F
from checkpoints import nemo_model
from checkpoints.nemo_config import CROATIAN, Size
from nemo.collections.asr.metrics.wer import word_error_rate
from torch.nn.utils.rnn import pad_sequence

from trained.clips import RATE, Mixer, load_phrases

SIZE = Size(layers=4, width=128, heads=4, subsampling_channels=32, predictor=64, joint=64, mels=64, expansion=2)
PIECES = 112
BATCH_SECONDS = 48
CLIP_SECONDS = [2, 2, 3, 3, 3, 4, 4, 6, 8, 12, 16]
FRAME = 1280  # samples
WORD_DELAY = 3  # the most frames that a token may come after its word
MARK_DELAY = (4, 8)  # a sentence's mark comes in the pause after it, as a large model's does
FAST_EMIT = 0.01
NEVER = -1e4  # a log probability
MEL_MEAN, MEL_DEVIATION = -10.0, 4.0


class Stage(NamedTuple):
    steps: int
    warm_up: int
    learning_rate: float
    ctc_weight: float
    seconds: list[list[int]]  # a step has a batch for each list, of clips of one of its lengths
    cuts: list[int]  # frames that steps cut from their clips' starts, in turn


SHORT_CLIPS = Stage(8500, 300, 2e-3, 0.3, [CLIP_SECONDS], [0])
# Four layers see 22 s back. A model that has always seen its clip's start drops and doubles words once it cannot.
# And one that has always heard a whole first word can stay silent for good after half of one.
LONG_CLIPS = Stage(1200, 50, 5e-4, 0.0, [CLIP_SECONDS, [32]], [0, 3, 0, 5, 0, 9])


def train_tokenizer(texts):
    """Frequent words are one piece, and rare ones several."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_writer=model,
        model_type="bpe",
        vocab_size=PIECES,
        character_coverage=1.0,
        bos_id=-1,
        eos_id=-1,
        normalization_rule_name="identity",
        num_threads=1,
        minloglevel=2,
    )
    return model.getvalue()


def timed_tokens(span, tokenizer, cut):
    """Each token with its first and last frame after the `cut`, as if the words of a phrase were equally long."""
    words = span.text.split()
    edges = np.linspace(span.start, span.end, len(words) + 1).astype(int) // FRAME + 1 - cut
    timed = [
        (token, min(start + 1, end - 1), end + WORD_DELAY)
        for word, (start, end) in zip(words, pairwise(edges), strict=True)
        if start >= 0
        for token in tokenizer.text_to_ids(word)
    ]
    if timed and span.text[-1] in ".?":
        timed[-1] = (timed[-1][0], edges[-1] + MARK_DELAY[0], edges[-1] + MARK_DELAY[1])
    return timed


def batch(mixer, tokenizer, seconds, cut=0):
    """Audio [B, samples]; [B, U, 3] of each token's id, first frame and last frame; and the [B] counts of tokens.

    The clips lack their first `cut` frames.
    """
    clips = [mixer.clip(round(seconds * RATE)) for _ in range(round(BATCH_SECONDS / seconds))]
    rows = [[target for span in spans for target in timed_tokens(span, tokenizer, cut)] for _, spans in clips]
    rows = [torch.tensor(row, dtype=torch.long).view(-1, 3) for row in rows]
    audio = torch.from_numpy(np.stack([samples[cut * FRAME :] for samples, _ in clips])).float()
    return audio, pad_sequence(rows, batch_first=True), torch.tensor([len(row) for row in rows])


def transducer_loss(log_probs, targets, counts):
    """The RNNT loss over the alignments that keep each token within its frames. `log_probs` is [B, T, U + 1, V + 1]."""
    rows, frames = log_probs.shape[:2]
    tokens, first, last = targets[:, None].unbind(-1)
    time = torch.arange(frames)[None, :, None]
    emit = log_probs[:, :, :-1].gather(-1, tokens.expand(-1, frames, -1)[..., None])[..., 0].double()
    emit = emit + FAST_EMIT * (emit - emit.detach())
    emit = emit.masked_fill((time < first) | (time > last), NEVER)
    # waited[:, t, u]: the blanks of frames 0 to t - 1 after u tokens. With it each token's column is one scan.
    waited = F.pad(log_probs[..., -1].double().cumsum(1), (0, 0, 1, 0))
    alpha = waited[:, :-1, 0]
    ends = [waited[:, -1, 0]]
    for emitted, blanks in zip(emit.unbind(2), waited.unbind(2)[1:], strict=True):
        arrived = (alpha + emitted - blanks[:, :-1]).logcumsumexp(1)
        alpha = arrived + blanks[:, :-1]
        ends.append(arrived[:, -1] + blanks[:, -1])
    return -torch.stack(ends, 1)[torch.arange(rows), counts].sum().float()


def mask_bands(features):
    """SpecAugment in frequency alone: a mask in time could hide a whole digit."""
    rows, bins = features.shape[:2]
    first, width = torch.randint(bins, (rows, 2, 1)), torch.randint(9, (rows, 2, 1))
    band = torch.arange(bins) - first
    return features.masked_fill(((band >= 0) & (band < width)).any(1)[..., None], MEL_MEAN)


class Standardised(torch.nn.Module):
    """The first convolution, learning as if the log-mel were standardised. `fold` gives NeMo's plain one back."""

    def __init__(self, convolution):
        super().__init__()
        self.convolution = convolution

    def _weights(self):
        weight = self.convolution.weight / MEL_DEVIATION
        return {"weight": weight, "bias": self.convolution.bias - MEL_MEAN * weight.sum((1, 2, 3))}

    def forward(self, features):
        return torch.func.functional_call(self.convolution, self._weights(), features)

    def fold(self):
        self.convolution.load_state_dict(self._weights())

    @torch.no_grad()
    def unfold(self):
        self.convolution.bias += MEL_MEAN * self.convolution.weight.sum((1, 2, 3))
        self.convolution.weight *= MEL_DEVIATION


class Learner(torch.nn.Module):
    """The model, with a CTC head that helps the encoder along and is not saved."""

    def __init__(self, model):
        super().__init__()
        self.model, self.ctc = model, torch.nn.Linear(SIZE.width, PIECES + 1)
        self.first = Standardised(model.encoder.pre_encode.conv[0])
        for module in model.modules():
            if isinstance(module, torch.nn.Dropout):
                module.p = 0.0  # slow on a CPU, and no clip is heard twice

    def encode(self, audio):
        """[B, T, width]. A batch's clips are equally long, so the subsampler's costly masks are left out."""
        encoder = self.model.encoder
        features, lengths = self.model.preprocessor(input_signal=audio, length=torch.full([len(audio)], audio.shape[1]))
        features = features[..., : lengths[0]]
        maps = self.first((mask_bands(features) if self.training else features).transpose(1, 2)[:, None])
        maps = maps.contiguous(memory_format=torch.channels_last)
        for layer in list(encoder.pre_encode.conv)[1:]:
            maps = layer(maps)
        frames = encoder.pre_encode.out(maps.transpose(1, 2).flatten(2))
        lengths = torch.full([len(audio)], frames.shape[1])
        return encoder(audio_signal=frames, length=lengths, bypass_pre_encode=True)[0].transpose(1, 2)

    def forward(self, audio, targets, counts, ctc_weight):
        encoded, tokens = self.encode(audio), targets[..., 0]
        predicted = self.model.decoder(targets=tokens, target_length=counts)[0].transpose(1, 2)
        loss = transducer_loss(self.model.joint.joint(encoded, predicted), targets, counts)
        frames = torch.full_like(counts, encoded.shape[1])
        scores = self.ctc(encoded).log_softmax(-1).transpose(0, 1)
        ctc = F.ctc_loss(scores, tokens, frames, counts, blank=PIECES, reduction="sum", zero_infinity=True)
        return loss + ctc_weight * ctc

    @torch.no_grad()
    def error_rate(self, batches, context):
        self.model.encoder.set_default_att_context_size(list(context))
        heard, said = [], []
        for audio, targets, counts in batches:
            encoded = self.encode(audio).transpose(1, 2)
            frames = torch.full_like(counts, encoded.shape[2])
            heard += [best.text for best in self.model.decoding.rnnt_decoder_predictions_tensor(encoded, frames)]
            said += [
                self.model.tokenizer.ids_to_text(row[:n, 0].tolist()) for row, n in zip(targets, counts, strict=True)
            ]
        return word_error_rate(heard, said)


def train(learner, phrases, stage):
    rng, model = np.random.default_rng(0), learner.model
    mixer, kept_back = Mixer([p for n, p in enumerate(phrases) if n % 30], 0), Mixer(phrases[::30], 1)
    validation = [batch(kept_back, model.tokenizer, seconds) for seconds in CLIP_SECONDS]
    optimizer = torch.optim.AdamW(learner.parameters(), stage.learning_rate, (0.9, 0.98), weight_decay=0.01, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / stage.warm_up, (1 + math.cos(math.pi * step / stage.steps)) / 2)
    )
    losses = []
    for step in range(1, stage.steps + 1):
        # The length varies within a frame, so that a clip's last frame is not always equally full.
        lengths = [rng.choice(each) + rng.integers(8) / 100 for each in stage.seconds]
        batches = [batch(mixer, model.tokenizer, each, stage.cuts[step % len(stage.cuts)]) for each in lengths]
        tokens = sum(counts.sum() for _, _, counts in batches)
        loss = sum(learner.train()(*each, stage.ctc_weight) for each in batches) / tokens
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(learner.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
        if step % 250 == 0:
            # The default context comes last, so that it is the one left set.
            rates = [f"{learner.eval().error_rate(validation, CROATIAN.cache_contexts[n]):.1%}" for n in (-1, 0)]
            print(f"step {step}: loss {np.mean(losses[-250:]):.3f}, WER at 80 and 1120 ms", *rates, file=sys.stderr)
    learner.first.fold()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("phrases", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--start", type=Path, help="a checkpoint from this script, to train further on long clips")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    random.seed(0)  # NeMo draws each batch's look-ahead with it
    phrases = load_phrases(arguments.phrases)
    with tempfile.TemporaryDirectory() as workspace:
        if arguments.start:
            learner = Learner(model := nemo_model.restore(arguments.start))
            learner.first.unfold()
            train(learner, phrases, LONG_CLIPS)
        else:
            model = nemo_model.build(SIZE, CROATIAN, train_tokenizer([p.text for p in phrases]), Path(workspace))
            train(Learner(model), phrases, SHORT_CLIPS)
        nemo_model.save(model, CROATIAN, arguments.output)


if __name__ == "__main__":
    main()
