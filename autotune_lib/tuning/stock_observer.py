"""Kernel Tuner's own NVML observer, as a cross-check of ours."""

from typing import Any

from kernel_tuner.observers.nvml import NVMLObserver, nvml
from kernel_tuner.observers.observer import ContinuousObserver

from autotune_lib.tuning.rig import Rig


class _OnlyReading(nvml):
    def restore_defaults(self) -> None:
        """The original writes the power limit back when it is dropped, over any change made meanwhile."""


class _Finishing(ContinuousObserver):
    def __init__(self, parent: NVMLObserver, rig: Rig) -> None:
        super().__init__("nvml", ["nvml_energy"], parent)
        self._rig = rig

    def get_results(self) -> dict[str, Any]:
        results = super().get_results()
        if self.power_readings:  # it has none for a short kernel, and then reports zero
            self._rig.current.stock_energy_uj = float(results["nvml_energy"]) * 1e6
        self._rig.finish()
        return results


class StockObserver(NVMLObserver):
    """It runs after all others, and so takes the JournalObserver's place."""

    def __init__(self, rig: Rig, nvml_index: int) -> None:
        super().__init__(["nvml_energy"], device=nvml_index)
        self.continuous_observer = _Finishing(self, rig)

    def register_device(self, dev: Any) -> None:
        self.nvml = _OnlyReading(device_id=self.device)
