"""A campaign's matrix on the device."""

from autotune_lib.campaign.config import Campaign
from autotune_lib.campaign.inputs import Input
from autotune_lib.gpu.device import Device
from autotune_lib.programs.device_matrix import DeviceMatrix, own_arrays
from autotune_lib.programs.features import MatrixFeatures, find_features


def upload(device: Device, campaign: Campaign, source: Input) -> tuple[DeviceMatrix, MatrixFeatures]:
    """With the values that the campaign measures. Call it inside `device.setup`."""
    matrix = campaign.as_measured(source.load(device.xp))
    return DeviceMatrix(device, matrix, own_arrays(matrix)), find_features(device, matrix)
