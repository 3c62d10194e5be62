"""Finds a kernel's hot stages in sampled call stacks, with their shares of time and features."""

import bisect
import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from iodc_spark.model.combination import MAX_REGIONS
from iodc_spark.model.messages import HotRegion
from iodc_spark.toolchain import elf
from iodc_spark.toolchain.kernel_builder import KernelBuild
from iodc_spark.tuning.hot_regions import MIN_HOT_SHARE

# Classes of instruction, as x86-64 and AArch64 assemblers spell them.
_INSTRUCTION_CLASSES = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        r"^\t(v?(add|sub|mul|div|sqrt|min|max|u?comi)s[sd]|f(add|sub|mul|div|cmp)\t[sd])",
        r"^\t(v?(add|sub|mul|div|sqrt|min|max)p[sd]|f\w+\tv)",
        r"^\t(v?p(?!ush|op|refetch)\w+|(?!f)\w+\tv\d)",
        r"^\t(j(?!mp)\w+|b\.?\w\w\t|[ct]bn?z)",
        r"^\t(cmov|set|cs(el|et|inc))",
        r"^\t(i?mul[lq]?\t|i?div[lq]?\t|madd|[su]div)",
        r"^\t(sa[lr]|sh[lr]|ro[lr]|xor|and|or|ls[lr]|eor)\w?\t",
        r"^\t(?!lea)\w+\t.*[(\[]",
    )
]
_INSTRUCTION = re.compile(r"^\t[a-z]", re.MULTILINE)
_FUNCTION = re.compile(r"^([A-Za-z_][\w.]*):.*?^\t\.size\s+\1,", re.MULTILINE | re.DOTALL)


def find_stages(
    build: KernelBuild,
    address_stacks: list[list[int]],
    kernel: str,
    assign_stages: Callable[[list[str]], dict[str, str]],
) -> list[HotRegion]:
    """Returns the stages of loop fission, or nothing if no two hot calls can be separated.

    `assign_stages` maps each hot callee of `kernel` to the callee that names its stage.
    """
    find_function = partial(_find_function, elf.ElfReader(build.path).read_function_ranges())
    stacks = [
        [*filter(None, map(find_function, addresses)), kernel] for addresses in address_stacks
    ]
    callees = [next((n for n in reversed(stack) if n != kernel), kernel) for stack in stacks]
    tick_counts, hot_count = Counter(callees), MIN_HOT_SHARE * len(stacks)
    # The kernel's own time includes that of its cold callees.
    ranked = Counter(name if tick_counts[name] > hot_count else kernel for name in callees)
    hot_callees = [name for name, count in ranked.most_common(MAX_REGIONS) if count > hot_count]
    stages = assign_stages(hot_callees) if len(hot_callees) > 1 else {}
    names = [name for name in hot_callees if stages.get(name) == name]
    if len(names) < 2:
        return []
    tick_stages = [stages.get(callee) or stages.get(kernel, "") for callee in callees]
    assembly, regions = _read_assembly(Path(build.directory)), []
    for name in names:
        ticks = [index for index, stage in enumerate(tick_stages) if stage == name]
        leaves = [address_stacks[index][0] for index in ticks if address_stacks[index]]
        library_tick_count = sum(find_function(address) is None for address in leaves)
        features = [
            *_measure_instruction_mix(Counter(stacks[index][0] for index in ticks), assembly),
            library_tick_count / max(len(leaves), 1),
            _measure_code_footprint(leaves),
        ]
        share = len(ticks) / len(stacks)
        regions.append(HotRegion(name, share, [round(each, 3) for each in features], True))
    return regions


def _find_function(ranges: Sequence[tuple[int, int, str]], address: int) -> str | None:
    """Returns the function that contains `address`, or None outside the user's code."""
    start, end, symbol = ranges[bisect.bisect(ranges, address, key=lambda each: each[0]) - 1]
    name = _remove_clone_suffix(symbol)
    return name if start <= address < end and not name.startswith("iodc_") else None


def _remove_clone_suffix(symbol: str) -> str:
    """Returns the function that a compiler's clone, such as `f.constprop.0`, was made from."""
    return symbol.partition(".")[0]


def _read_assembly(directory: Path) -> dict[str, str]:
    """Returns the assembly of each function, with that of its clones."""
    assembly: dict[str, str] = {}
    for path in directory.glob("*.s"):
        for match in _FUNCTION.finditer(path.read_text("latin-1")):
            name = _remove_clone_suffix(match[1])
            assembly[name] = assembly.get(name, "") + match[0]
    return assembly


def _measure_instruction_mix(tick_counts: Counter[str], assembly: dict[str, str]) -> list[float]:
    """Returns the share of each class of instruction, with functions weighted by their time."""
    shares = [0.0] * len(_INSTRUCTION_CLASSES)
    for name, tick_count in tick_counts.items():
        text = assembly.get(name, "")
        weight = tick_count / tick_counts.total() / max(len(_INSTRUCTION.findall(text)), 1)
        for index, pattern in enumerate(_INSTRUCTION_CLASSES):
            shares[index] += weight * len(pattern.findall(text))
    return list(map(math.sqrt, shares))  # so that a rare class still affects distances


def _measure_code_footprint(addresses: list[int]) -> float:
    """Returns the entropy of time over cache lines: 0 for a tight loop, and about 1 at most."""
    counts = Counter(address // 64 for address in addresses).values()
    return -sum(n / len(addresses) * math.log2(n / len(addresses)) for n in counts) / 12
