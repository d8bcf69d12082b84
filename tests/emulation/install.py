"""Puts the emulated GPU in the place of the real ones."""

from autotune_lib.campaign import bandwidth
from autotune_lib.gpu import arrays, cublas, cusparse, device, driver
from tests.emulation import libraries
from tests.emulation.device import DeviceArrays, EmulatedDevice

arrays._LIBRARIES["tests.emulation.device", "DeviceArray"] = DeviceArrays


def install(patch=setattr):
    emulated = EmulatedDevice()
    patch(driver, "visible_gpus", lambda: [emulated.gpu])
    patch(driver, "is_started", lambda: False)  # or a job would be spawned, without the emulation, after real GPU work
    patch(device, "open_device", lambda index: emulated)
    for name in ("describe_matrix", "Spmv", "Spmm", "Sddmm"):
        patch(cusparse, name, getattr(libraries, name))
    patch(cusparse, "handle_of", lambda _: 0)
    patch(cusparse, "version", lambda: "12.9.8")  # that of the shipped records
    patch(cublas, "Gemm", libraries.Gemm)
    patch(cublas, "version", lambda _: "emulated")
    patch(bandwidth, "_BYTES", 2**13)
    return emulated


def install_tuner(emulated, patch=setattr):
    from kernel_tuner.backends import cupy

    patch(cupy, "CupyFunctions", libraries.tuner_backend(emulated))
