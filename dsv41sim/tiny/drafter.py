"""DSpark: a few window-only blocks that draft a run of tokens in one pass."""

import torch
from torch import Tensor

from dsv41sim.spec.model import Model
from dsv41sim.tiny.attention import Rows
from dsv41sim.tiny.backends import Backend
from dsv41sim.tiny.block import Block, open_streams, read, settle
from dsv41sim.tiny.probe import operator
from dsv41sim.tiny.state import State
from dsv41sim.tiny.weights import Checkpoint


class Drafter:
    def __init__(self, model: Model, embed: Tensor, head: Tensor, make: Checkpoint, backend: Backend):
        d, rank, count = model.hidden_size, model.dspark_markov_rank, model.num_nextn_predict_layers
        self.model, self.embed, self.head = model, embed, head
        self.main_proj = make.fp8("mtp.0.main_proj", d, len(model.dspark_target_layer_ids) * d)
        self.main_norm = make.norm("mtp.0.main_norm", d)
        self.blocks = [Block(model, model.num_hidden_layers + i, make, backend) for i in range(count)]
        last = f"mtp.{count - 1}"
        self.norm = make.norm(f"{last}.norm", d)
        self.markov_embed = make.bf16(f"{last}.markov_head.embed.weight", len(embed), rank, std=1)
        self.markov_head = make.bf16(f"{last}.markov_head.head.weight", len(embed), rank)
        self.confidence = make.bf16(f"{last}.confidence_head.proj.weight", 1, d + rank)

    def follow(self, taps: list[Tensor], state: State) -> None:
        """Turn the backbone's view of its newest rows into window entries."""
        x = self._project(taps, state.windows[-1].slots)
        start = state.length - x.shape[1]
        phases = state.phases[False][start : state.length]
        for block in self.blocks:
            block.attention.remember(x, start, phases, state.windows[block.attention.layer], True)

    @operator("draft input")
    def _project(self, taps: list[Tensor], most_rows: int) -> Tensor:
        means = [streams[:, -most_rows:].mean(2) for streams in taps]
        return self.main_norm(self.main_proj(torch.cat(means, -1)))

    def __call__(self, sampled: Tensor, state: State) -> tuple[Tensor, Tensor]:
        """Greedy drafts to follow `sampled` [B], and each one's acceptance estimate: [B, block]."""
        model, start, ring = self.model, state.length, state.windows[-1].slots
        size, device = model.dspark_block_size, sampled.device
        tokens = sampled.new_full((len(sampled), size), model.dspark_noise_token_id)
        tokens[:, 0] = sampled
        # Every row sees the same entries: the window, and all rows of the block, later ones too.
        past = torch.arange(max(state.decoder_from, start - model.sliding_window), start)
        slots = torch.cat([past % ring, ring + torch.arange(size)]).to(device).expand(size, -1)
        rows = Rows(state, start, slots, tokens < 0, keep=False)
        residual = open_streams(self.embed[tokens], model.hc_mult)
        for block in self.blocks:
            residual = block(residual, rows)
        return self._sample(read(settle(residual)).to(self.embed.dtype), sampled)

    @operator("draft heads")
    def _sample(self, mixed: Tensor, previous: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.norm(mixed) @ self.head.T
        drafts, estimates = [], []
        for row in range(mixed.shape[1]):
            memory = self.markov_embed[previous]
            previous = (logits[:, row] + memory @ self.markov_head.T).argmax(-1)
            drafts.append(previous)
            estimates.append((torch.cat([mixed[:, row], memory], -1) @ self.confidence.T).sigmoid())
        return torch.stack(drafts, 1), torch.cat(estimates, 1)
