"""Unification-based alias analysis: which pointers and objects may refer to the same memory."""

from collections.abc import Iterable, Iterator

from iodc_spark.codegen import ir

# The referent of any pointer that was loaded from memory.
UNKNOWN_OBJECT = ir.MemoryObject("memory", ir.Storage.UNIFORM, None, 1)
PointerRoot = ir.Var | ir.MemoryObject


class AliasAnalysis:
    """A union-find structure over pointer roots. Roots in different sets never alias."""

    def __init__(self, body: ir.Body, objects: Iterable[ir.MemoryObject] = ()) -> None:
        self._parents: dict[PointerRoot, PointerRoot] = {obj: obj for obj in objects}
        for statement in ir.walk_statements(body):
            self._add_constraints(statement)

    def list_roots(self) -> list[PointerRoot]:
        """Returns every pointer variable and object seen so far."""
        return list(self._parents)

    def find_representative(self, root: PointerRoot) -> PointerRoot:
        """Returns the representative of the set that contains `root`."""
        while (parent := self._parents.setdefault(root, root)) is not root:
            self._parents[root] = self._parents[parent]
            root = parent
        return root

    def _unify_pointers(self, *pointers: ir.Expr) -> None:
        roots = [*map(self.find_representative, find_roots(pointer)) for pointer in pointers]
        for root in roots:
            self._parents[root] = roots[0]

    def _add_constraints(self, statement: ir.Statement) -> None:
        if isinstance(statement, ir.Assign) and statement.var.type is ir.POINTER:
            self._unify_pointers(statement.var, statement.value)
        elif isinstance(statement, ir.Store) and statement.value.type is ir.POINTER:
            self._unify_pointers(ir.Address(UNKNOWN_OBJECT), statement.value)
        result = statement.result if isinstance(statement, ir.Call) else None
        if result and result.type is ir.POINTER:
            self._unify_pointers(ir.Address(UNKNOWN_OBJECT), result)
        for expr in ir.walk_expressions(*ir.get_operands(statement)):
            if isinstance(expr, ir.Capacity):
                self.find_representative(expr.object)  # registers the object
            elif expr.type is ir.POINTER:
                self._unify_pointers(expr)
            elif isinstance(expr, ir.Op) and expr.op != "load":
                self._unify_pointers(*(arg for arg in expr.args if arg.type is ir.POINTER))


def find_roots(pointer: ir.Expr) -> Iterator[PointerRoot]:
    """Yields the variables and objects from which `pointer` is derived."""
    if isinstance(pointer, ir.Var):
        yield pointer
    elif isinstance(pointer, ir.Address):
        yield pointer.object
    elif isinstance(pointer, ir.Op) and pointer.op != "load":
        yield from (*find_roots(arg) for arg in pointer.args if arg.type is ir.POINTER)
    elif not isinstance(pointer, ir.Const):
        yield UNKNOWN_OBJECT
