"""Building a net whose weights are about to be overwritten."""

from collections.abc import Callable
from typing import Any

from torch.overrides import TorchFunctionMode

_RANDOM_FILLS = {"normal_", "uniform_", "kaiming_uniform_"}


class without_initialisation(TorchFunctionMode):
    """Skips random fills in place.

    That saves their time, and memory that is never touched costs nothing, so a small file that
    describes a huge net is found out before the net takes any room.
    """

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") in _RANDOM_FILLS:
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs)
