"""A stand-in for NVML, whose energy counters step every 100 ms of a clock of its own."""

from types import SimpleNamespace

import pynvml

from autotune_lib.gpu import energy

_FOR_KERNEL_TUNER = {
    **dict.fromkeys(("Index", "HandleByIndex", "UUID", "PersistenceMode", "DefaultApplicationsClock"), 0),
    "PciInfo_v3": SimpleNamespace(busId=""),
    "PowerManagementLimit": 700_000,
    "PowerManagementLimitConstraints": (200_000, 700_000),
    "AutoBoostedClocksEnabled": (0, 0),
    "SupportedMemoryClocks": (),
}


def install(patch):
    watts, state = {"GPU-hidden": 60, "GPU-emulated": 300, "GPU-stuck": 0}, SimpleNamespace(ms=0, mj=0)

    def millijoules(uuid):
        if uuid not in watts:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        state.ms += 20
        state.mj += 100 * watts[uuid] * (state.ms % 100 == 0)
        return state.mj

    patch(energy, "time", SimpleNamespace(perf_counter=lambda: state.ms / 1000))
    patch(pynvml, "nvmlInit", lambda: None)
    patch(pynvml, "nvmlDeviceGetHandleByUUID", lambda uuid: uuid)
    patch(pynvml, "nvmlDeviceGetTotalEnergyConsumption", millijoules)
    patch(pynvml, "nvmlDeviceGetClockInfo", lambda _, clock: 1980 if clock == pynvml.NVML_CLOCK_SM else 2619)
    patch(pynvml, "nvmlDeviceGetTemperature", lambda *_: 50)
    for name, value in _FOR_KERNEL_TUNER.items():
        patch(pynvml, f"nvmlDeviceGet{name}", lambda *_, value=value: value)
    patch(pynvml, "nvmlDeviceGetFieldValues", lambda *_: [_field(1000 * watts["GPU-emulated"])])
    return watts


def _field(number):
    return SimpleNamespace(value=SimpleNamespace(uiVal=number))
