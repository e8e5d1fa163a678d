"""The whole model, and the one forward pass that serves prefill, decode and verification."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from dsv41sim.spec.model import Model
from dsv41sim.tiny.attention import causal_rows
from dsv41sim.tiny.backends import TORCH, Backend
from dsv41sim.tiny.block import Block, cut, open_streams, read_normed, settle
from dsv41sim.tiny.drafter import Drafter
from dsv41sim.tiny.engram import Engram
from dsv41sim.tiny.probe import operator
from dsv41sim.tiny.shapes import check_buildable
from dsv41sim.tiny.state import IMAGE, State
from dsv41sim.tiny.twins import Residual
from dsv41sim.tiny.vision import VisionTower
from dsv41sim.tiny.weights import Checkpoint


class Network:
    """V4.1 at the size of `model`. Weights are stored in the real formats, and used in `dtype`.

    `weights` holds tensors or arrays under the checkpoint's names. Without it they are drawn from `seed`.
    """

    def __init__(
        self,
        model: Model,
        seed: int = 0,
        dtype: torch.dtype = torch.float32,
        device: str = "cpu",
        backend: Backend = TORCH,
        weights: Mapping[str, Any] | None = None,
    ):
        check_buildable(model)
        self.model, self.dtype, self.device = model, dtype, torch.device(device)
        make = Checkpoint(seed, dtype, self.device, weights)
        self.tensors = make.tensors
        self.embed = make.bf16("embed.weight", model.vocab_size, model.hidden_size, std=1)
        self.blocks = [Block(model, i, make, backend) for i in range(model.num_hidden_layers)]
        self.engrams = {layer: Engram(model, layer, make) for layer in model.engram_layer_ids}
        self.gain = make.gain("norm", model.hidden_size)
        self.head = make.bf16("head.weight", model.vocab_size, model.hidden_size)
        self.first_decoder_layer = max(model.kv_source_layer_ids)
        self.drafter = self.vision = None
        if model.num_nextn_predict_layers:
            self.drafter = Drafter(model, self.embed, self.head, make, backend)
        if model.vision_num_hidden_layers:
            self.vision = VisionTower(model, make)

    def new_state(self, capacity: int, batch: int = 1, drafting: bool = False) -> State:
        return State(self.model, batch, capacity, drafting, self.dtype, self.device)

    def forward(
        self, state: State, tokens: Tensor, logit_rows: int = 1, images: Tensor | None = None
    ) -> Tensor | None:
        """Append tokens [B, T]. Returns logits [B, logit_rows, V] of the last rows, if any.

        Rows before `state.decoder_from` skip the decoder. `images` holds an embedding for each
        token that is IMAGE.
        """
        model, split = self.model, self.first_decoder_layer
        start, stop = state.length, state.length + tokens.shape[1]
        if stop > state.tokens.shape[1]:
            raise ValueError(f"{stop} positions do not fit a state of {state.tokens.shape[1]}")
        residual = self._embed(state, start, tokens, images)
        state.length = stop
        rows = causal_rows(state, start, stop, state.encoder_from, model.sliding_window)
        taps = []
        for layer, block in enumerate(self.blocks):
            if layer in self.engrams:
                residual = self.engrams[layer](settle(residual), state.tokens, rows.start)
            if layer == split:
                skipped = max(0, state.decoder_from - start)
                if skipped:
                    block.bank_only(cut(residual, slice(skipped)), rows)
                if start + skipped >= stop:
                    return None
                residual = cut(residual, slice(skipped, None))
                rows = causal_rows(state, start + skipped, stop, state.decoder_from, model.sliding_window)
            if state.drafting and layer in model.dspark_target_layer_ids:
                residual = settle(residual)
                taps.append(residual.streams)
            residual = block(residual, rows)
        if self.drafter is not None and taps:
            self.drafter.follow(taps, state)
        residual = settle(residual)
        if not logit_rows:
            return None
        last = cut(residual, slice(-logit_rows, None))
        return self._logits(read_normed(last, self.gain))

    @operator("embedding")
    def _embed(self, state: State, start: int, tokens: Tensor, images: Tensor | None) -> Residual:
        state.tokens[:, start : start + tokens.shape[1]] = tokens
        embeddings = self.embed[tokens]
        if images is not None:
            embeddings[tokens == IMAGE] = images
        return open_streams(embeddings, self.model.hc_mult)

    @operator("head")
    def _logits(self, x: Tensor) -> Tensor:
        return x @ self.head.T
