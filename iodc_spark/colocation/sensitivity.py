"""Sensitivity curves, which give QoS as a function of the bubble's size."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import isotonic_regression

from iodc_spark.model.kernel_spec import Array


@dataclass(frozen=True)
class SensitivityCurve:
    """The QoS that was measured at each bubble size."""

    sizes_mib: Sequence[float]
    qos_values: Sequence[float]

    def predict_qos(self, size_mib: float) -> float:
        """Returns the fitted QoS beside a bubble of `size_mib`."""
        return float(np.interp(size_mib, *self.fit_points()))

    def find_score(self, qos: float) -> float:
        """Returns the bubble size that results in `qos`, or the largest size if none does."""
        sizes, levels = self.fit_points()
        if qos < levels[-1]:
            return self.sizes_mib[-1]
        return float(np.interp(-qos, -levels, sizes))

    def fit_points(self) -> tuple[Array, Array]:
        """Returns sizes and QoS values that decrease strictly from (0, 1), so they are invertible.

        More pressure cannot raise QoS, so increasing values are noise and are pooled into a point.
        """
        fit = isotonic_regression(self.qos_values, increasing=False)
        size_by_qos = {1.0: 0.0}
        for start, end in zip(fit.blocks[:-1], fit.blocks[1:], strict=True):
            qos = min(float(fit.x[start]), 1.0)
            size_by_qos.setdefault(qos, float(np.mean(self.sizes_mib[start:end])))
        return np.array(list(size_by_qos.values())), np.array(list(size_by_qos))


def predict_duty_ratio(unthrottled_qos: float, target_qos: float) -> float:
    """Returns the fraction of the time that flux can let a job run while meeting `target_qos`."""
    return 1.0 if unthrottled_qos >= target_qos else (1 - target_qos) / (1 - unthrottled_qos)
