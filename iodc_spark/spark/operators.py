"""Builds the Spark plans of `Kernel.map` and `Kernel.reduce`."""

from collections.abc import Sequence
from functools import partial

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import BinaryType, NumericType, StringType, StructField

from iodc_spark.errors import ColumnError
from iodc_spark.model.kernel_spec import KernelSpec
from iodc_spark.spark import tasks
from iodc_spark.spark.application import create_payload
from iodc_spark.spark.data_source import (
    BatchDecoder,
    ColumnOrName,
    DataSource,
    InputProjection,
    SparkData,
    create_positional_names,
    get_column_label,
    get_column_names,
    map_in_arrow,
    project_columns,
    resolve_column,
)
from iodc_spark.spark.frame_map import map_frame, scale_result_estimate
from iodc_spark.spark.kernel_types import (
    check_input_count,
    check_input_types,
    get_spark_result_type,
)
from iodc_spark.spark.parquet.scan import ParquetScan
from iodc_spark.spark.plan_sizes import get_default_bytes, get_value_bytes, scale_estimate
from iodc_spark.spark.result_types import to_spark_type
from iodc_spark.spark.task_payload import Payload
from iodc_spark.spark.transport import get_transport_type
from iodc_spark.worker.arrow.arrays import find_field_index
from iodc_spark.worker.arrow.outputs import get_result_fields
from iodc_spark.worker.call_frame import get_state_bytes
from iodc_spark.worker.map import get_declared_output_bytes
from iodc_spark.worker.udf.spec import UdfSpec

# A task holds all the partial states of a key in memory while it merges them.
_MAX_MERGE_BYTES = 256 << 20
_DEFAULT_PARTITION_COUNT = 2048
# The first four bytes of a partial state.
_PARTITION_INDEX_SQL = "cast(conv(hex(substring(state, 1, 4)), 16, 10) as long)"


def map_rows(
    spec: KernelSpec | UdfSpec,
    data: SparkData,
    columns: Sequence[ColumnOrName],
    into: str,
    keep: Sequence[str] | None,
) -> DataFrame:
    """Returns a DataFrame of the columns in `keep`, and the kernel's result as `into`."""
    passthrough, result_index = plan_output_columns(data, into, keep)
    result_field = StructField(into, get_spark_result_type(spec))
    declared_bytes = get_declared_output_bytes(spec) if isinstance(spec, KernelSpec) else 0
    result_bytes = max(get_default_bytes(result_field.dataType), declared_bytes)
    is_frame = not isinstance(data, DataSource)
    if passthrough and not isinstance(data, DataSource):
        return map_frame(spec, data, columns, passthrough, result_index, result_field, result_bytes)
    if isinstance(data, ParquetScan) and isinstance(spec, KernelSpec) and len(columns) == 1:
        data = _keep_dictionary(data, [*columns, *passthrough])
    projection, labels = project_kernel_columns(
        spec, data, columns, passthrough, None if is_frame else result_bytes
    )
    fields = projection.fields[len(columns) :]
    fields.insert(result_index, result_field)
    payload = _create_payload(spec, projection, len(columns))
    function = partial(
        tasks.map_partition,
        payload,
        projection.decoder,
        labels,
        projection.batch_indexes,
        result_index,
    )
    mapped = map_in_arrow(projection.frame, function, fields)
    if not is_frame:
        return mapped
    # The estimate is corrected afterwards, since Arrow would have to transfer padding in the input.
    return scale_result_estimate(mapped, into, 1 + result_bytes / _get_input_bytes(projection))


def _keep_dictionary(scan: ParquetScan, columns: Sequence[ColumnOrName | int]) -> ParquetScan:
    """Leaves the first of `columns` encoded, for memoization, unless Spark would receive it."""
    first, *others = (resolve_column(scan.columns, column) for column in columns)
    if isinstance(first, int) and all(isinstance(each, int) and each != first for each in others):
        return scan.keep_dictionary(first)
    return scan


def _get_input_bytes(projection: InputProjection) -> int:
    """Returns Spark's size for one row of the distinct columns in `projection`."""
    fields = dict(zip(projection.batch_indexes, projection.fields, strict=True))
    return get_value_bytes(fields.values())


def _create_payload(
    spec: KernelSpec | UdfSpec, projection: InputProjection, column_count: int
) -> Payload:
    types = [field.dataType for field in projection.fields[:column_count]]
    return create_payload(projection.frame.sparkSession, spec, projection.row_count, types)


def plan_output_columns(
    data: SparkData, into: str, keep: Sequence[str] | None
) -> tuple[list[ColumnOrName | int], int]:
    """Returns the columns to pass through, and the index at which to insert the result."""
    names = get_column_names(data)
    passthrough: list[ColumnOrName | int] = list(range(len(names)) if keep is None else keep)
    # As with withColumn, the result replaces a column of the same name.
    passthrough_names = names if keep is None else [get_column_label(name) for name in keep]
    result_index = find_field_index(passthrough_names, into)
    if result_index is None or (
        passthrough_names[result_index] != into and _is_case_sensitive(data)
    ):
        return passthrough, len(passthrough)
    del passthrough[result_index]
    return passthrough, result_index


def _is_case_sensitive(data: SparkData) -> bool:
    spark = data.spark if isinstance(data, DataSource) else data.sparkSession
    return str(spark.conf.get("spark.sql.caseSensitive")).lower() == "true"


def reduce_rows(
    spec: KernelSpec | UdfSpec,
    data: SparkData,
    columns: Sequence[ColumnOrName],
    by: Sequence[ColumnOrName],
) -> DataFrame:
    """Returns a DataFrame of the keys in `by` and the kernel's merged states."""
    if getattr(data, "isStreaming", False):
        raise ColumnError(
            f"kernel {spec.name}: reduce cannot aggregate a stream.\n"
            "Call reduce on each micro-batch, inside writeStream.foreachBatch."
        )
    for key in by:
        get_column_label(key)  # raises unless `key` is a name or a Column
    projection, labels = project_kernel_columns(spec, data, columns, by, 0 if by else None)
    payload = _create_payload(spec, projection, len(columns))
    spec = spec.state_spec if isinstance(spec, UdfSpec) else spec
    keys = projection.fields[len(columns) :]
    key_names = create_positional_names(len(keys))
    partial_fields = [
        StructField(name, get_transport_type(key.dataType))
        for name, key in zip(key_names, keys, strict=True)
    ]
    partial_fields.append(StructField("state", BinaryType()))
    function = partial(
        tasks.reduce_partition, payload, projection.decoder, labels, projection.batch_indexes
    )
    partials = map_in_arrow(projection.frame, function, partial_fields)
    _check_keys(spec, partials, keys)

    # Spark does the grouping, so keys compare exactly as in groupBy. A partial state starts with
    # its partition index, so sorting makes the merge order deterministic.
    sorted_states = F.expr("sort_array(collect_list(state)) as states")
    partition_count = projection.partition_count or _DEFAULT_PARTITION_COUNT
    for block_size in _get_merge_block_sizes(get_state_bytes(spec), partition_count):
        block_index = F.expr(f"{_PARTITION_INDEX_SQL} div {block_size}").alias("block")
        grouped = partials.groupBy(*key_names, block_index).agg(sorted_states).drop("block")
        partials = map_in_arrow(
            grouped, partial(tasks.merge_partition, payload, is_final=False), partial_fields
        )
    state_fields = [
        StructField(field.name, to_spark_type(field.type)) for field in get_result_fields(spec)
    ]
    grouped = partials.groupBy(*key_names).agg(sorted_states)
    # Spark estimates one key for each input row, so scale by a state's size over a row's.
    factor = get_state_bytes(spec) / _get_input_bytes(projection) if keys else 1
    final_merge: BatchDecoder = partial(tasks.merge_partition, payload, is_final=True)
    return map_in_arrow(*scale_estimate(grouped, final_merge, factor), [*keys, *state_fields])


def _check_keys(spec: KernelSpec, partials: DataFrame, keys: Sequence[StructField]) -> None:
    """Raises `ColumnError` for a key that cannot be grouped. Spark's error would name `c0`."""
    for name, key in zip(create_positional_names(len(keys)), keys, strict=True):
        if isinstance(key.dataType, NumericType | StringType):  # saves a call to the analyzer
            continue
        try:
            _ = partials.groupBy(name).count().schema
        except AnalysisException as error:
            raise ColumnError(
                f"kernel {spec.name}: key `{key.name}` is {key.dataType.simpleString()}, which"
                " Spark cannot group by.\nCast it, or pass another column in `by`."
            ) from error


def _get_merge_block_sizes(state_size: int, partition_count: int) -> list[int]:
    """Returns the partitions per node for each level of the merge tree below its root."""
    fan_in = max(_MAX_MERGE_BYTES // state_size, 4)
    return [fan_in**level for level in range(1, 16) if fan_in**level < partition_count]


def project_kernel_columns(
    spec: KernelSpec | UdfSpec,
    data: SparkData,
    columns: Sequence[ColumnOrName],
    extra_columns: Sequence[ColumnOrName | int],
    result_bytes: int | None = 0,
) -> tuple[InputProjection, list[str]]:
    """Checks `columns` against the kernel's parameters, and projects them and `extra_columns`.

    Returns the projection and the labels of `columns`.
    """
    labels = [get_column_label(column) for column in columns]
    check_input_count(spec, labels)
    projection = project_columns(data, [*columns, *extra_columns], result_bytes)
    check_input_types(spec, labels, [field.dataType for field in projection.fields[: len(columns)]])
    return projection, labels
