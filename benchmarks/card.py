"""The GPU that a study measures on."""

from contextlib import AbstractContextManager

from autotune_lib.campaign.cards import free_gpu
from autotune_lib.campaign.config import Campaign
from autotune_lib.campaign.jobs import gpus_of
from autotune_lib.gpu.driver import Gpu, GpuError


def first_gpu(campaign: Campaign) -> AbstractContextManager[Gpu]:
    """Waits until nothing else is measuring on it."""
    if not (gpus := gpus_of(campaign)):
        raise GpuError("this study needs a GPU and none is visible: `autotune doctor` says why")
    return free_gpu(gpus[:1])
