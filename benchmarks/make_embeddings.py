"""Make the two sets of 384-wide embeddings that the top-k benchmark reads.

    python -m benchmarks.make_embeddings DATA WORDNET

DATA holds ``cifar10.npz``, and receives ``wordnet-minilm.npz`` and
``cifar10-dinov2.npz``. WORDNET is the database folder of Princeton's WordNet 3.0,
which Debian's ``wordnet-base`` installs. Needs PyTorch and ``transformers``.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

BATCH = 256
# Four patches a side keep 60,000 images to minutes on a CPU.
IMAGE_SIDE = 56


def read_definitions(folder):
    """Return each synset's definition, and the number of its lexicographer file."""
    lines = [
        line
        for part in ("noun", "verb", "adj", "adv")
        for line in (folder / f"data.{part}").read_text("utf-8").splitlines()
        if not line.startswith(" ")
    ]
    texts = [line.split("|", 1)[1].split('; "')[0].strip() for line in lines]
    return np.array(texts), np.array([int(line.split()[1]) for line in lines])


def embed_texts(texts):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModel.from_pretrained(name)
    by_length = np.argsort([len(ids) for ids in tokenizer(texts.tolist())["input_ids"]])
    X = np.empty((len(texts), 384), np.float32)
    for batch in np.array_split(by_length, len(texts) // BATCH):
        tokens = tokenizer(texts[batch].tolist(), padding=True, return_tensors="pt")
        states = model(**tokens).last_hidden_state * tokens["attention_mask"][..., None]
        X[batch] = torch.nn.functional.normalize(states.sum(dim=1)).numpy()
    return X


def embed_images(images):
    model = AutoModel.from_pretrained("facebook/dinov2-small")
    pixels = (images / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    parts = []
    for batch in (
        torch.tensor(pixels, dtype=torch.float32).permute(0, 3, 1, 2).split(BATCH)
    ):
        batch = torch.nn.functional.interpolate(batch, IMAGE_SIDE, mode="bicubic")
        parts.append(model(batch).pooler_output.numpy())
    return np.concatenate(parts)


@torch.inference_mode()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("wordnet", type=Path)
    options = parser.parse_args()

    texts, topics = read_definitions(options.wordnet)
    order = np.random.default_rng(0).permutation(len(texts))
    texts, topics = texts[order], topics[order]
    np.savez(
        options.data / "wordnet-minilm.npz", X=embed_texts(texts), y=topics, texts=texts
    )
    cifar = np.load(options.data / "cifar10.npz")
    images, labels = (
        np.concatenate([cifar[f"{a}_train"], cifar[f"{a}_test"]]) for a in "Xy"
    )
    np.savez(options.data / "cifar10-dinov2.npz", X=embed_images(images), y=labels)


if __name__ == "__main__":
    main()
