"""all-MiniLM-L6-v2 straight from its weights: importing transformers outlasts the embedding."""

import json
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

# On the CPU, the temporaries of a large batch are mapped and cleared anew at every step.
BATCH = {"cuda": 8192, "cpu": 64}


class MiniLM:
    def __init__(self, folder: Path):
        on_gpu = torch.cuda.is_available()
        self.device = "cuda" if on_gpu else "cpu"
        dtype = torch.float16 if on_gpu else torch.float32
        self.config = json.loads((folder / "config.json").read_text())
        stored = load_file(folder / "model.safetensors")
        self.weights = {name: value.to(self.device, dtype) for name, value in stored.items()}

    @torch.inference_mode()
    def embed(self, tokens: np.ndarray) -> torch.Tensor:
        """One unit vector for each row of token numbers. Zero is padding."""
        tokens = torch.from_numpy(tokens).to(self.device).long()
        vectors = torch.empty(len(tokens), self.config["hidden_size"], device=self.device)
        # Batches of similar length carry little padding.
        for rows in (tokens != 0).sum(1).argsort(stable=True).split(BATCH[self.device]):
            batch = tokens[rows]
            longest = int(batch.any(0).nonzero().max()) + 1
            vectors[rows] = self.forward(batch[:, : -(-longest // 8) * 8])
        return vectors

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        present = tokens != 0
        states = self.weights["embeddings.word_embeddings.weight"][tokens]
        states += self.weights["embeddings.token_type_embeddings.weight"][0]
        states += self.weights["embeddings.position_embeddings.weight"][: tokens.shape[1]]
        states = self.norm("embeddings", states)
        for number in range(self.config["num_hidden_layers"]):
            layer = f"encoder.layer.{number}"
            mixed = self.attend(f"{layer}.attention.self", states, present)
            states = self.add(f"{layer}.attention.output", mixed, states)
            wide = functional.gelu(self.linear(f"{layer}.intermediate.dense", states))
            states = self.add(f"{layer}.output", wide, states)
        return functional.normalize((states.float() * present[..., None]).sum(1))

    def attend(self, name, states, present):
        heads = (self.config["num_attention_heads"], -1)
        query, key, value = (
            self.linear(f"{name}.{part}", states).unflatten(2, heads).transpose(1, 2)
            for part in ("query", "key", "value")
        )
        # Not cuDNN, which builds a kernel for every new shape.
        with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
            mixed = functional.scaled_dot_product_attention(
                query, key, value, attn_mask=present[:, None, None, :]
            )
        return mixed.transpose(1, 2).flatten(2)

    def add(self, name, update, states):
        return self.norm(name, self.linear(f"{name}.dense", update).add_(states))

    def linear(self, name, states):
        return functional.linear(states, *self.weight_and_bias(name))

    def norm(self, name, states):
        weight, bias = self.weight_and_bias(f"{name}.LayerNorm")
        epsilon = self.config["layer_norm_eps"]
        return functional.layer_norm(states, weight.shape, weight, bias, epsilon)

    def weight_and_bias(self, name):
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
