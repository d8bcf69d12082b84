"""The GPU that a study measures on, and a campaign's matrix on it."""

from contextlib import AbstractContextManager

from autotune_lib.campaign.config import Campaign
from autotune_lib.campaign.gpus import free_gpu
from autotune_lib.campaign.inputs import Input
from autotune_lib.campaign.jobs import gpus_of
from autotune_lib.gpu.device import Device
from autotune_lib.gpu.driver import Gpu, GpuError
from autotune_lib.programs.device_matrix import DeviceMatrix, own_arrays
from autotune_lib.programs.features import MatrixFeatures, find_features


def first_gpu(campaign: Campaign) -> AbstractContextManager[Gpu]:
    """Waits until nothing else is measuring on it."""
    if not (gpus := gpus_of(campaign)):
        raise GpuError("this study needs a GPU and none is visible: `autotune doctor` says why")
    return free_gpu(gpus[:1])


def upload(device: Device, campaign: Campaign, source: Input) -> tuple[DeviceMatrix, MatrixFeatures]:
    """With the values that the campaign measures. Call it inside `device.setup`."""
    matrix = campaign.as_measured(source.load(device.xp))
    return DeviceMatrix(device, matrix, own_arrays(matrix)), find_features(device, matrix)
