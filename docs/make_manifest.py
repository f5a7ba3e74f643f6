"""Saves a split of a Hugging Face speech dataset as audio files and a manifest.

Needs `pip install datasets "pyarrow<26"`. A later pyarrow needs numpy 2, and Triton holds this environment at numpy 1.
"""

import json
from argparse import ArgumentParser
from pathlib import Path

from datasets import Audio, load_dataset
from huggingface_hub import snapshot_download

from nemotron_perf.evaluate.normalizers import words_of

TEXT_COLUMNS = ("text", "sentence", "transcript", "raw_transcription", "transcription")


def text_of(row):
    return next(row[column] for column in TEXT_COLUMNS if column in row)


def is_scored(text, lang):
    """The leaderboard leaves out English clips that normalise to nothing, such as a lone "Um"."""
    words = words_of(text, "leaderboard" if lang == "en" else "basic", lang)
    return " ".join(words) not in ("", "ignore time segment in scoring")


def texts_by_id(dataset):
    return {row["id"]: text_of(row) for row in dataset.remove_columns(list({"audio"} & set(dataset.column_names)))}


def clips(args):
    dataset = load_dataset(args.dataset, args.config, split=args.split)
    if args.references:
        texts = texts_by_id(load_dataset(args.references, split=args.split))
        folder = Path(snapshot_download(args.dataset, repo_type="dataset", allow_patterns="audio/*"), "audio")
        for row in dataset.select_columns(["file_name", "parent_id", "chunk_index"]):
            yield {"audio_filepath": str(folder / row.pop("file_name")), "text": texts[row["parent_id"]], **row}
        return
    translations = args.translation and texts_by_id(load_dataset(args.dataset, args.translation, split=args.split))
    folder = args.manifest.with_suffix("")
    folder.mkdir(exist_ok=True)
    for index, row in enumerate(dataset.cast_column("audio", Audio(decode=False))):
        if not is_scored(text_of(row), args.lang):
            continue
        if translations and row["id"] not in translations:
            continue
        (folder / str(index)).write_bytes(row["audio"]["bytes"] or Path(row["audio"]["path"]).read_bytes())
        clip = {"audio_filepath": f"{folder.name}/{index}", "text": text_of(row)}
        yield clip | ({"translation": translations[row["id"]]} if translations else {})


def build_parser():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path, help="to write, such as fleurs/de_de.jsonl")
    parser.add_argument("dataset")
    parser.add_argument("config", nargs="?")
    parser.add_argument("--lang", required=True)
    parser.add_argument("--split", default="test")
    parser.add_argument("--translation", metavar="CONFIG", help="whose text with the same id is the translation")
    parser.add_argument("--references", metavar="DATASET", help="that holds the transcripts of a chunked dataset")
    return parser


if __name__ == "__main__":
    args = build_parser().parse_args()
    args.manifest.parent.mkdir(parents=True, exist_ok=True)
    shared = {"lang": args.lang, "dataset": args.manifest.resolve().parent.name}
    args.manifest.write_text("".join(json.dumps(clip | shared) + "\n" for clip in clips(args)))
