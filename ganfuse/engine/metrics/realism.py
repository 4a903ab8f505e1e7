"""FID and KID of pictures that come one pair at a time. Only their features are kept."""

from typing import Any

import numpy as np

CANONICAL = "inception-v3-fid"
BATCH_PIXELS = 32 * 256 * 256
MOST_IN_BATCH = 32


class Realism:
    """`features` names the net. With "none", or without its weights, there are no scores."""

    def __init__(self, features: str, device: str) -> None:
        self.name = features.strip()
        self.notes: list[str] = []
        self._net = None
        self._waiting: list[np.ndarray] = []
        self._features: list[Any] = []
        if self.name.lower() == "none":
            return
        # These imports take seconds, which the other scores need not wait for.
        from ganfuse.engine.devices import pick_device
        from ganfuse.engine.metrics.features import FeatureNet, WeightsUnavailable

        try:
            self._net = FeatureNet(self.name, pick_device(device))
        except WeightsUnavailable as error:
            self.notes.append(
                f"FID and KID are skipped: the weights of {self.name} could not be downloaded "
                f"({error}). --features names another net."
            )

    def add(self, real: np.ndarray, fake: np.ndarray) -> None:
        """Take two H×W×3 uint8 pictures."""
        if self._net:
            self._waiting += [real, fake]
            pixels = sum(picture.size for picture in self._waiting) // 3
            if len(self._waiting) >= MOST_IN_BATCH or pixels >= BATCH_PIXELS:
                self._flush()

    def scores(self) -> dict[str, Any]:
        """`fid`, `kid`, and the net and sample count without which they mean nothing."""
        if not self._net:
            return {}
        import torch

        from ganfuse.engine.metrics.distribution import fid, kid

        self._flush()
        both = torch.cat(self._features)
        real, fake = both[::2], both[1::2]
        if len(real) < 2:
            self.notes.append("FID and KID are skipped: they need at least two images.")
            return {}
        named = {"features": self.name, "samples": len(real)}
        return {"fid": fid(real, fake), "kid": kid(real, fake)} | named

    def _flush(self) -> None:
        if self._net and self._waiting:
            self._features.append(self._net(self._waiting))
            self._waiting = []
