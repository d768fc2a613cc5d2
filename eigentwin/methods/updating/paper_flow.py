"""The conditional invertible neural network (cINN) of the `paper` preset."""

from functools import partial
from typing import Literal

import numpy as np
import torch
from FrEIA.framework import SequenceINN
from FrEIA.modules import AllInOneBlock
from torch import Tensor, nn

from eigentwin.methods.updating.flows import Flow

STAGE_CHANNELS = (0, 32, 64, 128, 256)
"""The output channels of the convolution before each cluster. The first cluster has no convolution."""
CONDITION_WIDTHS = (100, 200, 300, 400, 500)
SUBNET_WIDTHS = (400, 500, 600, 700, 800)
BLOCKS_PER_CLUSTER = 3
INITIAL_STD = 0.02
"""The authors draw every parameter with this standard deviation, scales and batch norms included."""


class PaperFlow(Flow):
    """The cINN of Noever-Castelos, Ardizzone and Balzani (2022), figure 4 and table 3.

    Each of five clusters of coupling blocks is conditioned on a later stage of a convolutional network. A
    head pools its stage's output, but the next stage reads it unpooled. Attribute names are stored keys.

    Args:
        target_count: The dimension of the posterior.
        grid: The indices (channels, length) that arrange the features for the convolutions.
        initialisation: `library` keeps torch's and FrEIA's initial weights. The authors' initialisation
            shrinks every block's output sevenfold, which only AdaGrad's large first steps undo.
    """

    def __init__(
        self, target_count: int, grid: np.ndarray, initialisation: Literal["paper", "library"] = "paper"
    ) -> None:
        super().__init__()
        self.grid: Tensor
        self.register_buffer("grid", torch.from_numpy(np.ascontiguousarray(grid)))
        self.stages = nn.ModuleList()
        self.heads = nn.ModuleList()
        self.inn = SequenceINN(target_count)
        channel_count, length = grid.shape
        permutation_rng = np.random.default_rng(0)
        for cluster, output_channels in enumerate(STAGE_CHANNELS):
            stage = nn.Sequential()
            pooling = 1
            if output_channels:
                stage.extend([nn.Conv1d(channel_count, output_channels, 3, padding=1), nn.PReLU()])
                channel_count = output_channels
                pooling = min(2, length)
            projection = nn.Linear(channel_count * (length // pooling), CONDITION_WIDTHS[cluster])
            self.stages.append(stage)
            self.heads.append(nn.Sequential(nn.AvgPool1d(pooling), nn.Flatten(), projection))
            for _ in range(BLOCKS_PER_CLUSTER):
                self._append_block(cluster, permutation_rng.permutation(target_count))
        if initialisation == "paper":
            for parameter in self.parameters():
                if parameter.requires_grad:
                    nn.init.normal_(parameter, std=INITIAL_STD)

    def embed(self, features: Tensor) -> list[Tensor]:
        signal = features[:, self.grid]
        conditions = []
        for stage, head in zip(self.stages, self.heads, strict=True):
            signal = stage(signal)
            conditions.append(head(signal))
        return conditions

    def _append_block(self, cluster: int, permutation: np.ndarray) -> None:
        self.inn.append(
            AllInOneBlock,
            cluster,
            (CONDITION_WIDTHS[cluster],),
            subnet_constructor=partial(_build_subnet, SUBNET_WIDTHS[cluster]),
            affine_clamping=2.0,
        )
        # FrEIA draws its permutation from NumPy's global generator, which the training seed does not set.
        matrix = torch.eye(len(permutation))[permutation]
        self.inn[-1].w_perm.data = matrix
        self.inn[-1].w_perm_inv.data = matrix.T.contiguous()


def _build_subnet(width: int, input_count: int, output_count: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(input_count, width), nn.BatchNorm1d(width), nn.PReLU(), nn.Linear(width, output_count)
    )
