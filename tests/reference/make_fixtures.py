"""Makes the small checkpoints in tests/fixtures and records what NeMo computes with them."""

import argparse
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import nemo_model
import numpy as np
import torch
from cases import Case, offline_cases, streaming_cases, whole
from fit_decoder import DecoderFit
from fixture_checks import assert_sensitive, assert_transcribe_agrees, recorded_margins, weaknesses
from nemo_config import Size, Variant
from nemo_inference import chunk_mask, decode_steps, encode, encode_steps, keep_token_details, result, write_results
from random_weights import randomise
from small_tokenizer import train_tokenizer
from transformers_format import assert_folder_matches, write_folder

SMALL = Size(layers=2, width=64, heads=2, subsampling_channels=16, predictor=48, joint=32)
# transformers has one setting for the predictor's width and the joint's.
SMALL_TDT = replace(SMALL, joint=SMALL.predictor)
VARIANTS = {
    "unified": Variant(chunk_mask=True, prompt=True, xscaling=True, use_bias=True),
    "unified-plain": Variant(chunk_mask=True, prompt=True, xscaling=False, use_bias=False),
    "unified-en": Variant(chunk_mask=True, prompt=False, xscaling=True, use_bias=False),
    "tdt": Variant(chunk_mask=False, prompt=False, xscaling=False, use_bias=True, durations=(0, 1, 2, 3, 4)),
}
FIT_ATTEMPTS = 60


def make_fixture(name: str, folder: Path) -> None:
    variant = VARIANTS[name]
    cases = offline_cases() + streaming_cases()
    if not variant.prompt:
        cases = list(dict.fromkeys(replace(case, language=None) for case in cases))

    with tempfile.TemporaryDirectory() as workspace:
        torch.manual_seed(list(VARIANTS).index(name))
        size = SMALL_TDT if variant.durations else SMALL
        model = nemo_model.build(size, variant, train_tokenizer(), Path(workspace))
        randomise(model)
        decoding = model.cfg.decoding
        keep_token_details(model)
        fit(model, variant, cases)
        model.cfg.decoding = decoding  # as released, without the defaults that NeMo has just merged in
        nemo_model.save(model, folder / f"{name}.nemo")

    # Everything recorded comes from the file, as a user of NeMo would get it.
    model = nemo_model.restore(folder / f"{name}.nemo")
    keep_token_details(model)
    assert_sensitive(model, variant)
    with recorded_margins(model) as margins:
        decoded = {case: decode_steps(model, encode_steps(model, case)) for case in cases}
    assert not weaknesses(variant, decoded, margins)
    rows = [result(model, case, decoded[case]) for case in cases]
    write_results(rows, folder / f"{name}.json")
    tensors = record_tensors(model, variant)
    np.savez(folder / f"{name}.npz", **{key: tensor.contiguous().numpy() for key, tensor in tensors.items()})

    if variant.durations:
        write_folder(model, folder / f"{name}-transformers")
        assert_folder_matches(folder / f"{name}-transformers", tensors["features"], tensors["offline/auto"])
    if not variant.prompt:
        assert_transcribe_agrees(model, rows)
    print(f"{name}: {len(cases)} cases, {len(margins)} decisions, least margin {min(margins):.1e}", file=sys.stderr)


def fit(model, variant: Variant, cases: list[Case]) -> None:
    """Among thousands of decisions one is often a near tie, so training goes on until the cases have no weakness."""
    encoded = {case: encode_steps(model, case) for case in cases}
    decoder = DecoderFit(model, [torch.cat(steps) for steps in encoded.values()])
    decoder.train(steps=500, learning_rate=1e-2)
    for _ in range(FIT_ATTEMPTS):
        decoder.train(steps=10, learning_rate=3e-3)
        with recorded_margins(model) as margins:
            decoded = {case: decode_steps(model, steps) for case, steps in encoded.items()}
        if not (problems := weaknesses(variant, decoded, margins)):
            return
        print(f"training on: {'; '.join(problems)}", file=sys.stderr)
    raise RuntimeError(f"no usable decoder in {FIT_ATTEMPTS} attempts")


@torch.no_grad()
def record_tensors(model, variant: Variant) -> dict[str, torch.Tensor]:
    audio = whole("en-young-man", language=None).audio()
    features, lengths = model.preprocessor(input_signal=audio, length=torch.tensor([audio.shape[1]]))

    def projected(language, context=None):
        with chunk_mask(model, context):
            return model.joint.enc(encode(model, audio, language if variant.prompt else None))

    languages = ["auto", "de", "fr"] if variant.prompt else ["auto"]
    contexts = [(10, 3, 2), (70, 2, 5), (4, 1, 1)] if variant.chunk_mask else []
    return {
        "features": features[0].T[: lengths[0]],
        **{f"offline/{language}": projected(language) for language in languages},
        **{"masked/{},{},{}".format(*context): projected("auto", context) for context in contexts},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path(__file__).parents[1] / "fixtures")
    parser.add_argument("--only", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # sums, and so the fitted weights, depend on the thread count
    for name in arguments.only:
        make_fixture(name, arguments.output)


if __name__ == "__main__":
    main()
