"""Trains the small checkpoints' SentencePiece model."""

import io

import sentencepiece

PIECES = 128

# The spaced marks give pieces such as "▁?", whose space NeMo removes offline and keeps when streaming.
SENTENCES = [
    "The train left the station at ten, and the rain did not stop.",
    "He said that it's a long road to the sea. Is it not?",
    "And then the other man sent a letter to his mother.",
    "Die Straße führt über den Fluss, und die Bäume sind schön.",
    "Der Zug ist heute nicht da. Das ist die andere Seite!",
    "Est-ce que le café est déjà prêt ? Et le thé ? Et le lait ? Merci !",
    "El niño está en la estación, con la señora de la casa.",
    "Он дома, и она дома. Да, они на месте.",
    "Što će reći naš učitelj? Ne zna se.",
]


def train_tokenizer() -> bytes:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(SENTENCES),
        model_writer=model,
        model_type="bpe",
        vocab_size=PIECES,
        character_coverage=1.0,
        bos_id=-1,
        eos_id=-1,
        normalization_rule_name="identity",  # the default embeds a 240 kB table
        num_threads=1,
        minloglevel=2,
    )
    return model.getvalue()
