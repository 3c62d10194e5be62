"""Lists the names in the library table of the Python compiler, by module and by type."""

import builtins
import operator
import pkgutil
from collections import defaultdict
from types import ModuleType

from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.codegen.frontend.python.library.registry import load_library
from iodc_spark.codegen.frontend.python.lowering import macros

# The titles that are not the name of the kind's class.
KIND_TITLES = {
    "namedtuple": "named tuples",
    "row": "`Row`",
    **dict.fromkeys(("dict_keys", "dict_values", "dict_items"), "`dict` views"),
    "hash": "`hashlib` objects",
    **{kind: "NumPy scalars" for kind in vt.KINDS if kind.startswith("np_")},
}
# A row omits the names that it inherits from one of these.
BASE_KINDS = {
    "bool": "int",
    "row": "tuple",
    "namedtuple": "tuple",
    **dict.fromkeys(("defaultdict", "counter", "ordereddict"), "dict"),
}


def split_import_path(path):
    """Returns the module of the function `path`, and its qualified name in that module."""
    module_name = path.rpartition(".")[0]
    while not isinstance(pkgutil.resolve_name(module_name), ModuleType):
        module_name = module_name.rpartition(".")[0]
    return module_name.replace("posixpath", "os.path"), path.removeprefix(f"{module_name}.")


def list_functions_by_module():
    """Returns the names of the functions and classes that compile, by the title of a module."""
    library, names = load_library(), defaultdict(set)
    # An intrinsic's name has no dot, and a method's starts with one.
    paths = [path for path in (*library.entries, *library.functions) if path.find(".") > 0]
    macro_ids = {function_id for function_id, _ in macros._macros}
    for module in (builtins, operator):
        paths += [
            f"{module.__name__}.{name}"
            for name, value in vars(module).items()
            if id(value) in macro_ids and not name.startswith("_")
        ]
    for module_name, name in map(split_import_path, paths):
        names[f"`{module_name}`"].add(name)
    return names


def list_members_by_type():
    """Returns the names of the methods and attributes that compile, by the title of a type."""
    library, by_kind = load_library(), defaultdict(set)
    for key, entries in library.entries.items():
        for entry in entries if key.startswith((".", "@")) else ():
            for kind in vt.list_kinds(entry.signature.python.parameters["self"].annotation.mask):
                by_kind[kind].add(key[1:])
    for name, implementations in library.methods.items():
        for kind in " ".join(implementations).split():
            by_kind[kind].add(name)
    names = defaultdict(set)
    for kind, members in by_kind.items():
        path = vt.KINDS[kind]
        if path.startswith("builtins.") and kind not in KIND_TITLES:
            # Some entries serve only a subclass, as `name` does for an int that is an enum member.
            members = members & set(dir(pkgutil.resolve_name(path)))
        title = KIND_TITLES.get(kind, f"`{path.removeprefix('builtins.')}`")
        names[title] |= members - by_kind.get(BASE_KINDS.get(kind), set())
    return {title: members for title, members in names.items() if members}
