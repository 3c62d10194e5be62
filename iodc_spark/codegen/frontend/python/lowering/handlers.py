"""The table of bytecode instructions. One that has no handler makes its rows fall back."""

from collections.abc import Callable
from typing import Any

from iodc_spark.codegen.frontend.python.lowering.bytecode import Bytecode
from iodc_spark.codegen.frontend.python.lowering.context import Lowering

InstructionHandler = Callable[[Lowering, list[Any], Bytecode], object]


HANDLERS: dict[str, InstructionHandler] = {}


def handle_instructions(*names: str) -> Callable[[InstructionHandler], InstructionHandler]:
    def register_handler(handler: InstructionHandler) -> InstructionHandler:
        HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register_handler


def pop_items(stack: list[Any], count: int) -> list[Any]:
    items = stack[len(stack) - count :]
    del stack[len(stack) - count :]
    return items
