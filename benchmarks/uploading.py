"""A campaign's matrix on the device."""

from autotune_lib.binding.resident import Resident, own_arrays
from autotune_lib.binding.survey import Survey, survey
from autotune_lib.campaign.config import Campaign
from autotune_lib.campaign.inputs import Input
from autotune_lib.gpu.device import Device


def upload(device: Device, campaign: Campaign, source: Input) -> tuple[Resident, Survey]:
    """With the values that the campaign measures. Call it inside `device.setup`."""
    matrix = campaign.as_measured(source.load(device.xp))
    return Resident(device, matrix, own_arrays(matrix)), survey(device, matrix)
