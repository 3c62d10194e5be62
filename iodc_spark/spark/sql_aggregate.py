"""The SQL form of a reduce kernel: a function builder that Spark's analyzer calls through py4j."""

import threading
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession
lazy from pyspark.java_gateway import ensure_callback_server_started
lazy from pyspark.sql.classic.column import Column

from iodc_spark.errors import ColumnError
from iodc_spark.model.kernel_spec import KernelSpec
from iodc_spark.spark.aggregate import KernelAggregate
from iodc_spark.spark.kernel_types import check_arguments
from iodc_spark.spark.session_conf import is_remote
from iodc_spark.worker.udf.spec import UdfSpec


def register_aggregate(spec: KernelSpec | UdfSpec, spark: SparkSession, name: str) -> None:
    """Registers the reduce kernel as the SQL aggregate function `name`."""
    aggregate = KernelAggregate(spec, spark, name)
    if is_remote(spark):  # a client cannot give the server a builder
        spark.udf.register(name, aggregate.frame_udf)
        return
    ensure_callback_server_started(spark.sparkContext._gateway)
    registry = spark._jsparkSession.sessionState().functionRegistry()
    registry.createOrReplaceTempFunction(name, _FunctionBuilder(aggregate, spark), "python_udf")


class _FunctionBuilder:
    """A `scala.Function1` from the resolved arguments of a call to its Catalyst expression."""

    class Java:
        implements = ("scala.Function1",)

    def __init__(self, aggregate: KernelAggregate, spark: SparkSession) -> None:
        self._aggregate, self._session = aggregate, spark._jsparkSession
        self._sql_package: Any = spark._jvm.org.apache.spark.sql  # type: ignore[union-attr]
        # Both are pickled now, so that they capture values at registration, as any UDF does.
        self._frame_function = aggregate.frame_udf._unwrapped._judf
        _ = aggregate.list_udf._unwrapped._judf
        self._latest = threading.local()

    def apply(self, arguments: Any) -> Any:
        # py4j releases an object when Python drops it, which may be before the JVM has read it.
        self._latest.expression = self._build_expression(arguments)
        return self._latest.expression

    def _build_expression(self, arguments: Any) -> Any:
        aggregate, call = self._aggregate, self._parse_call()
        expressions = [arguments.apply(index) for index in range(arguments.size())]
        call_kind = call.nodeName() if call else ""
        if call_kind == "UnresolvedFunction" and (call.isDistinct() or call.filter().isDefined()):
            raise ColumnError(
                f"kernel {aggregate.spec.name}: {aggregate.name} takes neither DISTINCT nor FILTER."
                "\nSelect its rows in a subquery, or with WHERE."
            )
        if any(expression.nodeName() == "NamedArgumentExpression" for expression in expressions):
            raise ColumnError(
                f"kernel {aggregate.spec.name}: pass the arguments of {aggregate.name} by position."
            )
        utilities = self._sql_package.classic.ExpressionUtils
        columns = [Column(utilities.column(expression)) for expression in expressions]
        check_arguments(aggregate.spec, columns)
        if call_kind in ("WindowExpression", "UnresolvedWindowExpression"):
            return self._frame_function.builder(arguments)  # OVER takes only an aggregate function
        column = aggregate.aggregate_group(columns).alias(aggregate.format_call(columns))
        return self._session.expression(column._jc)

    def _parse_call(self) -> Any:
        """Returns the call that is being resolved, with its clauses, or None if it has no text."""
        origin = self._sql_package.catalyst.trees.CurrentOrigin.get()
        if origin.sqlText().isEmpty() or origin.startIndex().isEmpty():
            return None
        try:
            text = self._get_parsed_text(origin)
            call_text = text[origin.startIndex().get() : origin.stopIndex().get() + 1]
            return self._session.sessionState().sqlParser().parseExpression(call_text)
        except AnalysisException:  # the origin has another statement's text
            return None

    def _get_parsed_text(self, origin: Any) -> str:
        """Returns the text that the indexes of `origin` refer to, which is after substitutions."""
        text, state = origin.sqlText().get(), self._session.sessionState()
        if (mapper := origin.positionMapper()).isDefined():  # the query has parameter markers
            if not origin.objectType().contains("VIEW"):
                return str(mapper.get().substitutedText())
            # A view in such a query is given the query's text instead of its own.
            view = state.sqlParser().parseTableIdentifier(origin.objectName().get())
            text = state.catalog().getTempViewOrPermanentTableMetadata(view).viewText().get()
        return str(self._sql_package.internal.VariableSubstitution().substitute(text))
