"""The loop of `tune`, for any kind of target: search, then evaluate across data sets."""

from collections.abc import Sequence
from functools import partial
from typing import Protocol

import numpy as np

from iodc_spark.driver.tuning_run import TuningRun
from iodc_spark.model.log_schema import Origin
from iodc_spark.model.messages import BuildUsage, TrialRequest, TrialResult
from iodc_spark.tuning.offline.evaluation import (
    FAULT_VERDICTS,
    CrossDatasetEvaluation,
    sample_dataset_indexes,
)
from iodc_spark.tuning.offline.selection import Criterion


class Datasets(Protocol):
    """A target with the data sets to tune it on."""

    count: int
    baseline_binary: str = ""  # for the log row that has the evaluation's cost

    def needs_trial(self, completed_count: int) -> bool:
        """Returns whether to go on searching, after `completed_count` trials in this call."""

    def run_search_trial(self, request: TrialRequest, indexes: Sequence[int]) -> TrialResult:
        """Runs one trial on the data sets with these indexes."""

    def run_evaluation_trial(self, request: TrialRequest, indexes: Sequence[int]) -> TrialResult:
        """As `run_search_trial`, for the final comparison of the best combinations."""
        return self.run_search_trial(request, indexes)


def tune_offline(
    run: TuningRun,
    host_class: str,
    datasets: Datasets,
    criterion: Criterion | None,
    should_prune: bool,
) -> CrossDatasetEvaluation | None:
    """Searches with no budget, then promotes the combination that `criterion` selects.

    Returns the evaluation, or None if there is no `criterion` or the target may not be tuned.
    """
    rng, completed_count = np.random.default_rng(), 0
    send_report = partial(run.report_once, host_class, origin=Origin.TUNE.value)
    with run as master:
        study = master.get_run_state(host_class).study
    while datasets.needs_trial(completed_count):
        with run:
            request = study.request_trial([])
        if request is None:
            break
        trial = datasets.run_search_trial(request, sample_dataset_indexes(datasets.count, rng))
        send_report(trials=[trial])
        completed_count += 1
    if criterion is None or not study.is_exploring:
        return None

    def measure_combination(request: TrialRequest, indexes: Sequence[int]) -> TrialResult:
        trial = datasets.run_evaluation_trial(request, indexes)
        if trial.verdict in FAULT_VERDICTS:
            send_report(trials=[trial])
        else:  # it is not part of the search, but it is part of tuning's cost
            send_report(
                usage=[
                    BuildUsage({}, datasets.baseline_binary, overhead_seconds=trial.cost_seconds)
                ]
            )
        return trial

    evaluation = CrossDatasetEvaluation(study.state, measure_combination, datasets.count, rng)
    evaluation.run(criterion, study.threshold, should_prune)
    with run as master:
        master.set_origin(Origin.TUNE)
        evaluation.log_results(study)
    return evaluation
