"""DINOv2's small vision transformer with registers (Oquab et al.; Darcet et al.), for inference.

Its weights have timm's names. Importing timm would double the time that tagging one photo takes.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WIDTH, DEPTH, HEADS, PATCH, REGISTERS = 384, 12, 6, 14, 4


class Dino(nn.Module):
    """N×3×side×side → the class token, which names the subject, and the patches' mean."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.grid = side // PATCH
        self.cls_token, self.reg_token, self.pos_embed = (
            nn.Parameter(torch.empty(1, count, WIDTH)) for count in (1, REGISTERS, self.grid**2)
        )
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(3, WIDTH, PATCH, PATCH)})
        self.blocks = nn.Sequential(*(_Block() for _ in range(DEPTH)))
        self.norm = nn.LayerNorm(WIDTH, 1e-6)

    def fitted(self, published: dict[str, Tensor]) -> dict[str, Tensor]:
        """The published weights, with the positions' table resampled to this net's grid."""
        table = published["pos_embed"]
        square = table.unflatten(1, (int(table.shape[1] ** 0.5), -1)).permute(0, 3, 1, 2)
        square = F.interpolate(square, (self.grid, self.grid), mode="bicubic", antialias=True)
        return published | {"pos_embed": square.flatten(2).mT.contiguous()}

    def forward(self, x: Tensor) -> Tensor:
        patches = self.patch_embed["proj"](x).flatten(2).mT + self.pos_embed
        extra = torch.cat([self.cls_token, self.reg_token], 1).expand(len(x), -1, -1)
        tokens = self.norm(self.blocks(torch.cat([extra, patches], 1)))
        return torch.cat([tokens[:, 0], tokens[:, 1 + REGISTERS :].mean(1)], 1)


class _Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        linear = nn.Linear
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH, 1e-6), nn.LayerNorm(WIDTH, 1e-6)
        self.attn = nn.ModuleDict({"qkv": linear(WIDTH, 3 * WIDTH), "proj": linear(WIDTH, WIDTH)})
        self.mlp = nn.ModuleDict({"fc1": linear(WIDTH, 4 * WIDTH), "fc2": linear(4 * WIDTH, WIDTH)})
        self.ls1, self.ls2 = (nn.ParameterDict({"gamma": torch.empty(WIDTH)}) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        heads = self.attn["qkv"](self.norm1(x)).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        x = x + self.ls1["gamma"] * self.attn["proj"](mixed)
        return x + self.ls2["gamma"] * self.mlp["fc2"](F.gelu(self.mlp["fc1"](self.norm2(x))))
