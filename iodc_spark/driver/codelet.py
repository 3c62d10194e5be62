"""Codelets: a kernel with its constants and a few of its records, to replay anywhere."""

import io
import uuid
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Struct

from iodc_spark.driver.kernel_tuning import take_tuning_rows
from iodc_spark.errors import ColumnError, KernelError
from iodc_spark.model.kernel_spec import Array, Buffers, CSource, KernelSpec
from iodc_spark.model.layout import Layout
from iodc_spark.model.messages import get_sample_shape
from iodc_spark.model.settings import Settings
from iodc_spark.system.files import write_atomically
from iodc_spark.system.guarded_memory import copy_read_only
from iodc_spark.toolchain.host import get_current_host
from iodc_spark.toolchain.kernel_builder import KernelBuilder
from iodc_spark.worker.arrow.input_batch import InputBatch
from iodc_spark.worker.native import KernelLibrary
from iodc_spark.worker.tuning import sampling
from iodc_spark.worker.tuning.kernel_target import KernelTarget
from iodc_spark.worker.tuning.sampling import Slices, TrialSample
from iodc_spark.worker.tuning.specialization import SpecializationTracker

MAX_CODELET_BYTES = 2 << 30
_FORMAT = "iodc codelet 1"
_TIMING_SECONDS = 10.0
_SLICE_COUNT, _SORTED_ROW_COUNT = 16, 2048


class _CodeletFile(Struct):
    """The MessagePack file format. Decoding it executes nothing."""

    format: str
    source: CSource
    layout: Layout
    bound: dict[str, tuple[list[bytes | None], int]]  # each array as a .npy file
    table: bytes  # an Arrow IPC stream
    slices: Slices
    weights: list[float]
    records: int
    classes: int
    seconds: float


@dataclass(frozen=True)
class Codelet:
    """A bound kernel and a stratified sample of its records."""

    spec: KernelSpec
    table: pa.Table
    slices: Slices
    weights: list[float]  # the time on the whole data that a slice represents, over its own
    record_count: int  # in the whole data
    stratum_count: int  # 0 if it holds only the records on which the kernel faults
    seconds: float  # of the baseline on the slices, where it was captured

    @property
    def sample(self) -> TrialSample:
        columns = [column.combine_chunks() for column in self.table.columns]
        batch = InputBatch(self.spec.layout, columns, self.table.column_names)
        return TrialSample(batch, self.slices, self.weights)

    def create_target(self, settings: Settings) -> KernelTarget:
        """Returns the target that builds and replays this codelet on this host."""
        spec, batch = self.spec, self.sample.batch
        builder = KernelBuilder(get_current_host(settings), spec.source, spec.layout)
        specialization = SpecializationTracker().observe_batch(spec, batch)
        record_seconds = self.seconds / batch.row_count
        return KernelTarget(
            builder, spec, settings, batch, specialization, record_seconds, np.random.default_rng()
        )

    def write_file(self, path: Path) -> None:
        """Writes the codelet atomically, readable only by this user."""
        stream, spec = io.BytesIO(), self.spec
        with pa.ipc.new_stream(stream, self.table.schema) as writer:
            writer.write_table(self.table)
        bound = {name: ([*map(_encode_array, b[:3])], b.length) for name, b in spec.bound.items()}
        statistics = self.slices, self.weights, self.record_count, self.stratum_count, self.seconds
        content = _CodeletFile(
            _FORMAT, spec.source, spec.layout, bound, stream.getvalue(), *statistics
        )
        write_atomically(path, msgspec.msgpack.encode(content))

    @classmethod
    def read_file(cls, path: Path) -> Codelet:
        """Returns the codelet in `path`, or raises a `KernelError` that says why it is invalid."""
        if path.stat().st_size > MAX_CODELET_BYTES:
            raise KernelError(
                f"{path} is over {MAX_CODELET_BYTES >> 30} GiB, so it is not a codelet."
            )
        try:
            content = msgspec.msgpack.decode(path.read_bytes(), type=_CodeletFile)
            if content.format != _FORMAT:
                raise ValueError(f"its format is {content.format!r}")
            table = pa.ipc.open_stream(content.table).read_all()
            table.validate(full=True)
            if not all(0 <= begin < end <= len(table) for begin, end in content.slices):
                raise ValueError("its slices lie outside its records")
            bound = {
                name: Buffers(*map(_decode_array, arrays), length=length)  # type: ignore[misc,arg-type]
                for name, (arrays, length) in content.bound.items()
            }
        except (msgspec.DecodeError, pa.ArrowException, ValueError) as error:
            raise KernelError(f"{path} is not a codelet from Kernel.capture: {error}.") from None
        spec = KernelSpec(content.source, content.layout, bound, uuid.uuid4().hex)
        return cls(
            spec,
            table,
            content.slices,
            content.weights,
            content.records,
            content.classes,
            content.seconds,
        )


def capture_codelet(
    spec: KernelSpec, settings: Settings, table: pa.Table, record_count: int
) -> Codelet:
    """Returns a codelet for data of `record_count` rows, of which `table` is all or a sample."""
    all_rows = InputBatch(spec.layout, take_tuning_rows(table), table.column_names)
    if not all_rows.row_count:
        raise ColumnError(f"kernel {spec.name}: there is no row without a null to capture.")
    host = get_current_host(settings)
    baseline = KernelLibrary(
        host, KernelBuilder(host, spec.source, spec.layout).build_library().path, is_private=True
    )
    ranges, faulting_rows = sampling.time_ranges(spec, all_rows, baseline, _TIMING_SECONDS)
    if faulting_rows:
        sample_table = pa.table(
            all_rows.slice_columns(faulting_rows.start, faulting_rows.stop), table.column_names
        )
        return Codelet(spec, sample_table, [(0, len(sample_table))], [1.0], record_count, 0, 0.01)
    # Lanes sort ragged rows by length, and the gain from that shows only on enough rows.
    get_shape = partial(get_sample_shape, lane_count=1)
    slice_size = median(get_shape(each.record_seconds)[0] for each in ranges)
    is_ragged = spec.layout.get_sort_columns(SpecializationTracker().observe_batch(spec, all_rows))
    slice_count = (
        min(max(int(_SORTED_ROW_COUNT // slice_size), _SLICE_COUNT), 2 * _SLICE_COUNT)
        if is_ragged
        else _SLICE_COUNT
    )
    sample, stratum_count = sampling.sample_by_stratum(all_rows, ranges, slice_count, get_shape)
    batch, slices, weights = sample
    sample_table = pa.table(batch.slice_columns(0, batch.row_count), table.column_names)
    total_seconds = sum(each.record_count * each.record_seconds for each in ranges)
    scaled_weights = [weight * record_count / all_rows.unfiltered_row_count for weight in weights]
    return Codelet(
        spec,
        sample_table,
        slices,
        scaled_weights,
        record_count,
        stratum_count,
        total_seconds / float(np.mean(weights)),
    )


def _encode_array(array: Array | None) -> bytes | None:
    if array is None:
        return None
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def _decode_array(data: bytes | None) -> Array | None:
    return None if data is None else copy_read_only(np.load(io.BytesIO(data)))
