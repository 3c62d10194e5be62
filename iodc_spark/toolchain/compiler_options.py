"""Defines a kernel's search space on this host, and maps a combination to compiler options."""

import platform
import re

from iodc_spark.codegen import simd, trees
from iodc_spark.model.combination import (
    ALLOCATOR,
    COMPILER,
    INSTRUCTION_SET,
    LEVEL,
    LTO,
    MATH,
    PROFILE,
    ROW_ORDER,
    SPECIALIZATION,
    TREES,
    TUNABLE_PREFIX,
    Combination,
    SearchSpace,
    is_whole_build_parameter,
)
from iodc_spark.model.kernel_spec import CXX_SUFFIXES, CSource
from iodc_spark.model.layout import INTEGERS, Form, Layout, Role, Slot
from iodc_spark.toolchain import openmp, reproducibility
from iodc_spark.toolchain.discovery import Compiler
from iodc_spark.toolchain.host import Host

POOLED_FUNCTIONS = frozenset({"malloc", "calloc", "realloc", "free"})  # by native/memory_pool.c
_OTHER_FREEING_FUNCTIONS = frozenset({"reallocarray", "__cxa_demangle"})
_LEVELS = ("O3", "O2", "O1", "Os")
# A task waits for the baseline of a Python function to compile.
_PYTHON_LEVELS = ("O2", "O3", "O1", "Os")
_INSTRUCTION_SET_OPTIONS = {
    "generic": [],
    "avx2": ["-mavx2", "-mbmi", "-mbmi2", "-mlzcnt", "-mpopcnt", "-mfma", "-mtune=haswell"],
    "native": ["-march=native"],
    "native-512": ["-march=native", "-mprefer-vector-width=512"],
}
_TUNED_GCC_PARAMETERS = re.compile(
    r"max-(average-|completely-)?(unroll|peel)(ed)?-(insns|times)|max-inline-insns-(auto|single)"
    r"|unroll-jam-max-unroll|vect-max-version-for-alias-checks|max-unswitch-(insns|level)"
    r"|inline-unit-growth|early-inlining-insns|max-rtl-if-conversion-(insns|unpredictable-cost)"
)
# Unlike GCC, Clang cannot list its optimizer's switches. All of these are enabled at -O3.
_CLANG_SWITCHES = dict.fromkeys(("vectorize", "slp-vectorize", "unroll-loops", "jump-tables"), True)
_CLANG_PARAMETERS = {
    "inline-threshold": ["1000", "10000"],
    "unroll-threshold": ["50", "1000"],  # above 1000, SIMD code compiles very slowly
    "force-vector-interleave": ["1", "2", "4"],
    "x86-cmov-converter": ["0"],
}
_REASSOCIATION_FLAGS = ["-fassociative-math", "-freciprocal-math", "-fno-signed-zeros"]


def create_search_space(host: Host, source: CSource, layout: Layout) -> SearchSpace:
    """Returns the kernel's search space. The first value of each parameter is the baseline's."""
    parameters = {
        COMPILER: list(host.compilers),
        INSTRUCTION_SET: ["generic", *list_instruction_sets(host)],
        SPECIALIZATION: ["off", "on"],
        LEVEL: list(_PYTHON_LEVELS if source.is_python else _LEVELS),
    }
    if any(slot.role is Role.COLUMN and is_specializable(slot) for slot in layout.slots):
        parameters[SPECIALIZATION].append("constants")  # like "on", but without column lengths
    if source.has_lanes_form:
        parameters |= simd.SEARCH_PARAMETERS
        parameters |= simd.PYTHON_SEARCH_PARAMETERS if source.is_python else {}
    if len(source.units) > 1 and not source.openmp:  # LTO would drop the trap handlers of threads
        parameters[LTO] = ["off", "on"]
    # An unknown library might free a block of the pool, or depend on the order of its calls.
    if not source.is_python and not reproducibility.may_have_side_effects(source):
        if source.imports & POOLED_FUNCTIONS and not source.imports & _OTHER_FREEING_FUNCTIONS:
            parameters[ALLOCATOR] = ["libc", "pool"]
        if layout.get_sort_columns({}):
            parameters[ROW_ORDER] = ["input", "length"]
    if not source.is_python and not source.is_cxx and trees.may_have_trees(source.files.values()):
        parameters[TREES] = ["code", "tables"]
    if source.tolerance:
        parameters[MATH] = ["exact", "fused", "reassociated"]
        if platform.libc_ver()[0] == "glibc" and reproducibility.find_inexact_calls(source):
            parameters[MATH].append("vector")  # glibc's libmvec
    for compiler in host.compilers.values():
        flags = get_flag_parameters(compiler) | (
            openmp.get_search_parameters(source) if compiler.is_gcc else {PROFILE: ["off", "on"]}
        )
        parameters |= {f"{compiler.name}:{name}": values for name, values in flags.items()}
    parameters |= {TUNABLE_PREFIX + name: values for name, values in source.tunables.items()}
    has_cxx_unit = any(unit.endswith(CXX_SUFFIXES) for unit in source.units)
    can_split = not (has_cxx_unit or layout.declared.has_adapter or source.calls_allocate)
    return SearchSpace(
        parameters, source.tunings, allows_regions=can_split and source.functions > 1
    )


def is_specializable(slot: Slot) -> bool:
    """Returns whether a specialized build may treat the slot's value or length as a constant."""
    if slot.form is Form.ARRAY:
        return slot.length is not None or slot.role in (Role.OUTPUT, Role.STATE)
    is_scalar_constant = slot.form is Form.SCALAR and slot.role is Role.CONSTANT
    return is_scalar_constant and slot.element in INTEGERS | {"bool"}


def list_instruction_sets(host: Host) -> list[str]:
    """Returns the values of the `target` parameter that this CPU supports, except "generic"."""
    if platform.machine() != "x86_64":
        return ["native"]
    avx512 = ["native-512"] if "avx512f" in host.cpu_features else []
    return ["native", *avx512, *(["avx2"] if {"avx2", "bmi2", "fma"} <= host.cpu_features else [])]


def get_flag_parameters(compiler: Compiler) -> dict[str, list[str]]:
    """Returns the values of each of the compiler's tunable flags, by unprefixed name."""
    switches = compiler.switches if compiler.is_gcc else _CLANG_SWITCHES
    flags = {
        f"f{switch}": ["default", "off" if is_enabled else "on"]
        for switch, is_enabled in switches.items()
        if not reproducibility.DENIED_SWITCHES.fullmatch(switch)
    }
    if not compiler.is_gcc:
        return flags | {name: ["default", *values] for name, values in _CLANG_PARAMETERS.items()}
    for name, value in compiler.parameters.items():
        if _TUNED_GCC_PARAMETERS.fullmatch(name) and value > 1:
            flags[name] = ["default", *map(str, (value // 2, value * 2, value * 8))]
    # Clang has profiles only for kernels, whose compilation `branch_profile` can intercept.
    return flags | {PROFILE: ["off", "on"]}


def get_compiler_options(
    space: SearchSpace, combination: Combination, compiler: Compiler, source: CSource
) -> list[str]:
    """Returns the compiler options for `combination`, which `space` must permit."""
    cpu_options = _INSTRUCTION_SET_OPTIONS[space.get_value(combination, INSTRUCTION_SET)]
    if platform.machine() != "x86_64":
        cpu_options = [option.replace("-march", "-mcpu") for option in cpu_options]
    compiler_choices = {
        parameter.partition(":")[2]: value
        for parameter, value in combination.items()
        if parameter.startswith(f"{compiler.name}:")
    }
    options = [f"-{space.get_value(combination, LEVEL)}", *cpu_options]
    options += openmp.get_thread_options(compiler_choices)
    for name, value in compiler_choices.items():
        if name == PROFILE or is_whole_build_parameter(f":{name}"):  # these do not map to a flag
            continue
        if value in ("on", "off"):
            options.append(f"-{name}" if value == "on" else f"-fno-{name[1:]}")
        elif compiler.is_gcc:
            options += ["--param", f"{name}={value}"]
        else:
            options += ["-mllvm", f"-{name}={value}"]
    options += _get_math_options(combination.get(MATH, "exact"), compiler, source)
    return [*options, *reproducibility.get_errno_options(source), *reproducibility.SEMANTIC_FLAGS]


def _get_math_options(math_mode: str, compiler: Compiler, source: CSource) -> list[str]:
    if math_mode == "exact":
        return reproducibility.get_exact_math_options(source, compiler.is_gcc)
    options = ["-ffp-contract=fast", *([] if math_mode == "fused" else _REASSOCIATION_FLAGS)]
    if math_mode != "vector":
        return options
    # glibc declares its vector functions only if __FAST_MATH__ is defined.
    gcc_options = ["-funsafe-math-optimizations", "-D__FAST_MATH__"]
    return options + (gcc_options if compiler.is_gcc else ["-fveclib=libmvec"])
