"""The activations in the middle of DistilGPT-2, and what replacing them costs."""

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME, LAYER = "distilbert/distilgpt2", 3
CONTEXT, BATCH = 128, 16


class LanguageModel:
    def __init__(self):
        self._tokenizer = AutoTokenizer.from_pretrained(NAME)
        self._network = AutoModelForCausalLM.from_pretrained(NAME)

    def contexts(self, folder):
        """Cut the texts in a folder of Debian's ``fortunes`` into shuffled contexts."""
        files = sorted(path for path in folder.iterdir() if not path.suffix)
        texts = [text for f in files for text in f.read_text("utf-8").split("\n%\n")]
        texts = [" ".join(text.split()) + "\n" for text in texts]
        order = np.random.default_rng(0).permutation(len(texts))
        tokens = self._tokenizer([texts[i] for i in order])["input_ids"]
        tokens = torch.from_numpy(np.concatenate(tokens))
        return tokens[: len(tokens) // CONTEXT * CONTEXT].view(-1, CONTEXT)

    @torch.no_grad()
    def activations(self, contexts):
        """Return the residual stream that enters the middle layer, a row a token."""
        body = self._network.transformer
        places = body.wpe(torch.arange(CONTEXT))
        parts = []
        for batch in contexts.split(BATCH):
            hidden = body.wte(batch) + places
            for block in body.h[:LAYER]:
                hidden = block(hidden)
            parts.append(hidden.flatten(0, 1))
        return torch.cat(parts).numpy()

    @torch.no_grad()
    def cross_entropy(self, contexts, rebuild):
        """Return the loss of next-token prediction, with that stream rebuilt."""
        hook = self._network.transformer.h[LAYER].register_forward_pre_hook(
            lambda _, inputs: (rebuild(inputs[0]), *inputs[1:])
        )
        with hook:
            losses = [self._network(x, labels=x).loss for x in contexts.split(BATCH)]
        return float(np.mean(losses))
