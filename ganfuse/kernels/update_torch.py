"""The optimiser step of `update.py`, in torch."""

import torch
from torch import Tensor

from ganfuse.kernels.parts import total
from ganfuse.kernels.update import ADAM_EPSILON, Hyper, State


def update(parts: Tensor, state: State) -> None:
    """On a GPU nothing is read on the host, so that the step can be captured."""
    master, hyper = state.master, state.hyper
    skip = hyper[Hyper.SKIP]
    if not master.is_cuda and skip:
        return
    gradient = total(parts, master.dtype)
    if state.second is None and not master.is_cuda and hyper[Hyper.BETA1]:
        # One pass over memory, but it takes a momentum from the host, and not one of zero.
        torch._fused_sgd_(
            [master],
            [gradient.contiguous()],
            [state.first],
            weight_decay=0.0,
            momentum=hyper[Hyper.BETA1].item(),
            lr=hyper[Hyper.RATE].item(),
            dampening=0.0,
            nesterov=False,
            maximize=False,
            is_first_step=False,
        )
    elif state.second is None:
        moved = torch.addcmul(gradient, state.first, hyper[Hyper.BETA1])
        torch.where(skip == 0, moved, state.first, out=state.first)
        master.addcmul_(state.first, hyper[Hyper.RATE] * (skip == 0), value=-1)
    else:
        on_device = master.is_cuda
        torch._fused_adam_(
            [master],
            [gradient.contiguous()],
            [state.first],
            [state.second],
            [],
            [hyper[Hyper.COUNT].float()],
            lr=hyper[Hyper.RATE].float() if on_device else hyper[Hyper.RATE].item(),  # type: ignore[arg-type]
            beta1=state.betas[0],
            beta2=state.betas[1],
            weight_decay=0.0,
            eps=ADAM_EPSILON,
            amsgrad=False,
            maximize=False,
            found_inf=skip.float() if on_device else None,
        )
    if state.average is not None:
        state.average.lerp_(master, hyper[Hyper.AVERAGE] * (skip == 0))
    if state.low is not None:
        state.low.copy_(master)
