"""The grammar of loops over numbers, lists and strings, which the vectorizer can run in lanes."""

from tests.python.fuzzing.generator import Grammar
from tests.python.fuzzing.language import (
    COMPARISONS,
    CONTROL_FLOW,
    FLOAT_ARITHMETIC,
    INT_ARITHMETIC,
    LOOPS,
    WORD_GRAMMAR,
    split_paragraphs,
    split_templates,
)

_EXPRESSIONS = {
    "small": "$int % 5 ;; $int & 3 ;; -1 ;; $int % 7 - 3",
    "int": INT_ARITHMETIC
    + """
    $int + $int ;; $int - $int ;; $int * 3 + 1 ;; len($floats) ;; $small ;; $small * $small ;; $bool
    $int & 0xFFFFFFFF ;; $int % 2**31 - 2**30 ;; ($int & 0xFFFF) * ($int & 0xFFFF) ;; $small << 29
    math.gcd($int, $int) ;; math.isqrt($int) ;; $int.bit_count() ;; pow($int, $small, 1009)
    $small ** $small ;; 2 ** $small ;; $ints.count($int) ;; $ints.index($small) ;; max($ints)
    CODES.get($char, $int) ;; CODES[$char] ;; {1: 5, 2: -7, 64: 2**40}.get($int, 0)
    $str.find($char) ;; $str.count($char) ;; int($char) ;; int(str($int)) ;; $str.encode()[$small]
    ($int, $int)[$bool] ;; divmod($int, $small)[1] ;; $grid[$small][$small] ;; math.ceil($float)
    """,
    "float": FLOAT_ARITHMETIC + "$float ** $small ;; $float if $bool else $int ;; max($floats)",
    "bool": COMPARISONS
    + """
    $small < $small ;; $small == $small ;; $small != 0 ;; $str < $str ;; $char in $str ;; not $ints
    $char in CODES ;; $int in {1, 2, 97} ;; $char in STOP_WORDS
    $bool ^ $bool ;; $bool == $bool ;; $char.isupper() ;; $str.isalnum() ;; $float in $floats
    """,
    "char": "#str[$int % len(#str)] ;; $str[$small] ;; chr($int % 26 + 97) ;; $char.lower()",
    "str": """
    $str[$small:] ;; $str[:$small] ;; $str[::-1] ;; $str + $char ;; $char + $str ;; $str + $str
    $str if $bool else $str ;; $char * $small ;; $str.strip() ;; $str.upper() ;; str($int) ;; $char
    $str.replace($char, $str) ;; f'{$int}-{$str}' ;; $char.join([$$char for @char in $str])
    """,
    "int_source": """
    $ints ;; $ints ;; range($int % 12) ;; range($small, $int % 9) ;; range($int % 9, $small, -2)
    range(len($ints)) ;; range(len($str)) ;; range(1, 20, 3) ;; reversed($ints) ;; PRIMES
    range($small, $small, $small) ;; $str.encode() ;; ($int, $int)
    """,
    "ints": """
    [0] * ($int % 9 + 1) ;; list(range($int % 9 + 1)) ;; [$int, $int] ;; $ints[$small:] ;; []
    [$$int for @int in $int_source] ;; [$$int for @int in $int_source if $$bool] ;; $ints[:]
    $ints + $ints ;; $ints[$small:$small:2] ;; $ints[::-1] ;; $ints * $small ;; $grid[$small]
    $ints if $bool else $ints ;; sorted($ints) ;; sorted($ints, key=lambda @int: $$int)
    sorted($int_source, reverse=$bool) ;; heapq.nsmallest(2, $ints)
    """,
    "grid": "[[0] * 3 for _ in range(3)] ;; [$ints, $ints] ;; [$ints] * 2 ;; $grid[$small:]",
    "floats": """
    [0.0] * ($int % 5 + 1) ;; [$$float for @float in $floats] ;; $floats[$small:] ;; sorted($floats)
    """,
}
_SIMPLE_STATEMENTS = """
    #int += $int ;; #int += $int ;; #int -= $int ;; #int *= $int ;; #int //= $int ;; #int ^= $int
    #int >>= 1 ;; #int += 1 ;; #float += $float ;; #float += $float ;; #float *= $float
    #int, #int2 = #int2, $int ;; #int = max(#int, $int) ;; #int = (#int * 31 + $int) % 1000003
    #ints[$int % len(#ints)] = $int ;; #ints[$small] += $int ;; #floats[$small] = $float
    #grid[$small][$small] = $int ;; #ints = #grid[$small]
    +#grid.append($ints) ;; #int = #ints.pop()
    #ints.sort() ;; #floats.sort(reverse=True)
    #ints, #ints2 = #ints2, #ints ;; #ints = #ints2 ;; #str = #str2 ;; #int, #float = $int, $float
    +#ints.append($int) ;; +#floats.append($float) ;; +#str += $char
"""
LOOP_STATEMENTS = [
    *split_paragraphs(LOOPS),
    "for @int, @int2 in zip($ints, $int_source):\n    $loop",
    "for @int, @char in enumerate($str):\n    $loop",
    "@index = abs($int)\nwhile @index > 1:\n    @index //= 3\n    #int += @index % 2\n    $loop",
]
RESULT_TYPES = ["int", "int", "int", "float", "float", "bool", "str", "ints", "floats"]
# By the type of a variable, an int that depends on all of its value.
_DIGESTS = {
    "bool": "{}",
    "int": "{} % 1000003",
    "ints": "sum([i * (x % 1009) for i, x in enumerate({}, 1)])",
    "str": "sum([i * ord(c) for i, c in enumerate({}, 1)])",
    "char": "ord({})",
}


def create_loop_grammar(result_type, uses_words):
    """Returns a grammar whose early returns have `result_type`, as a column's values must."""
    expressions = _EXPRESSIONS | {
        "exit": f"return ${result_type} ;; return #{result_type} ;; return"
    }
    grammar = Grammar(
        {name: split_templates(text) for name, text in expressions.items()},
        split_templates(_SIMPLE_STATEMENTS),
        [*split_paragraphs(CONTROL_FLOW), *split_paragraphs(CONTROL_FLOW)[:3], *LOOP_STATEMENTS],
        ["int", "int", "int", "float", "float", "bool", "ints", "ints", "floats", "str", "grid"],
        mistype_rate=0.002,
        parameter_types=frozenset(["bool", "small", "int", "float", "str", "ints", "floats"]),
    )
    if not uses_words:
        return grammar
    words = {name: WORD_GRAMMAR.expressions[name] for name in ("int", "uint")}
    return grammar._replace(
        expressions=grammar.expressions | words,
        simple_statements=WORD_GRAMMAR.simple_statements,
        variable_types=["int"],
    )


def format_result(variables, result_type):
    """Returns an expression of `result_type` that depends on as many `variables` as it can."""
    same = [name for name in variables if variables[name] == result_type][-3:]
    digests = [_DIGESTS[each].format(name) for name, each in variables.items() if each in _DIGESTS]
    digest = " + ".join(f"({text}) * {3 + 2 * i}" for i, text in enumerate(digests[-3:])) or "0"
    sums = [f"sum({name}, 0.0)" for name in variables if variables[name] == "floats"][-1:]
    return {
        "int": digest,
        "bool": f"({digest}) % 2 == 0",
        "float": " + ".join([*same, *sums, f"({digest}) / 1024"]),
        "str": " + ".join([*same, f"chr(({digest}) % 26 + 97)"]),
        "ints": " + ".join([*same, f"[{digest}]"]),
        "floats": " + ".join([*same, f"[({digest}) / 1024]"]),
    }[result_type]
