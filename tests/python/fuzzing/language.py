"""The grammar of the whole subset. `generator` explains the placeholders."""

import re
import textwrap

from tests.python.fuzzing.generator import Grammar


def split_templates(text):
    """Returns the templates in `text`, which are separated by ` ;; ` or a line break."""
    return [part.strip() for part in re.split(r";;|\n", text) if part.strip()]


def split_paragraphs(text):
    """Returns the templates in `text`, which are separated by an empty line."""
    return textwrap.dedent(text).strip().split("\n\n")


INT_ARITHMETIC = """
    $int + $int ;; $int - $int ;; $int * $int ;; $int // $int ;; $int % $int ;; -$int ;; ~$int
    $int & $int ;; $int | $int ;; $int ^ $int ;; $int >> $int % 70 ;; $int << $int % 9 ;; abs($int)
    $int // 3 ;; $int % 7 ;; $int % -4 ;; $int // -2 ;; $int + 1 ;; $int ** 2 ;; $int + $bool
    min($int, $int) ;; max($int, $int, $int) ;; $int if $bool else $int ;; $int or $int
    ($int * 6364136223846793005 + $int) & 0xFFFFFFFFFFFFFFFF ;; ($int * $int) & 0xFFFFFFFF
    $int * $int % 1000000007 ;; ($int * $int + $int) % MODULUS ;; $int * $int % $int
    (#int ^ #int << 13) & 0x7FFFFFFFFFFFFFFF ;; ($int * $int >> 32) & 0xFFFF ;; LIMIT
    int($float) ;; round($float) ;; math.floor($float) ;; len($str) ;; len($ints) ;; ord($char)
    #ints[$int % len(#ints)] ;; $ints[$small] ;; PRIMES[$int % 5] ;; sum($ints) ;; clamp($int)
"""
FLOAT_ARITHMETIC = """
    $float + $float ;; $float - $float ;; $float * $float ;; $float / $float ;; -$float ;; RATE
    $float // $float ;; $float % $float ;; $int / $int ;; $int * $float ;; $float - $int
    $float ** 2 ;; abs($float) ** 0.5 ;; float($int) ;; abs($float) ;; math.sqrt(abs($float))
    min($float, $float) ;; max($float, $float) ;; $float if $bool else $float ;; $floats[$small]
    math.sin($float) ;; math.exp($float % 5) ;; math.log($float) ;; sum($floats, 0.0)
    $float * 0.5 + $float ;; WEIGHTS[$int % 3] ;; round($float, $small)
"""
COMPARISONS = """
    $int < $int ;; $int == $int ;; $int >= $int ;; $int != $int ;; $int % 2 == 0 ;; $int & 1 == 1
    $float < $float ;; $float >= $float ;; $float != $float ;; $int <= $float ;; $float == $int
    $int < $int <= $int ;; not $bool ;; $bool and $bool ;; $bool or $bool ;; $char == $char
    $char < $char ;; $char in 'aeiou é' ;; $char.isdigit() ;; $char.isalpha() ;; $str == $str
    $int in $ints ;; math.isnan($float) ;; #int is None ;; #float is not None ;; not $str
"""
_EXPRESSIONS = {
    "exit": "return $any ;; return ;; raise $exception ;; raise $exception($str)",
    "small": "$int % 5 ;; $int % 7 - 3 ;; len($str) % 4",
    "int": INT_ARITHMETIC
    + """
    (($int ^ $int) * 0x100000001B3) & MASK ;; ($int - $int * $int) % 2**64 ;; -$int & MASK
    ($int << $int % 70) % 2**32 ;; ($int & MASK) >> $int % 66 ;; $int * $int // $int ;; $bigint
    ($int * $int * $int) % $int ;; (~($int * $int) | $int) & 0xFF ;; $bigint % $int
    ($int & 0xFFFFFFFFFFFFFFFF) - 2**63 ;; ($int % 2**64) * ($int % 2**64) % 2**64
    pow($int, $int % 50, $int) ;; divmod($int, $int)[$bool] ;; $int.bit_length() ;; $int and $int
    int($numeral) ;; int($bool) ;; $str.find($str) ;; $str.count($char) ;; $pair[0] ;; $row.id
    $dict[$str] ;; $dict.get($str, $int) ;; CODES.get($str, -1) ;; len($dict) ;; len($set)
    sum($int_source) ;; max($int_source) ;; min($int_source, default=$int) ;; $grid[$small][0]
    max($int_source, key=lambda @int: $$number) ;; next($iterator, $int) ;; next($iterator)
    $function($int) ;; $function($int) ;; (lambda @int, @int2=$int: $$int)($int) ;; #ints.pop()
    add_all($int, *$ints) ;; add_all($int, $int, scale=$int, other=$any) ;; clamp(*$tuple)
    clamp($int, high=$int) ;; clamp($int, **{'low': $int}) ;; Interval($int, $int).width
    functools.reduce(lambda @int, @int2: $$int, $int_source, $int) ;; $namedtuple.x ;; $row['id']
    $date.year ;; $date.weekday() ;; $datetime.hour ;; $timedelta.days ;; $counter[$str]
    $bytes[$small] ;; int($decimal) ;; $ints.index($int) ;; bisect.bisect(PRIMES, $int)
    int(hashlib.md5($bytes).hexdigest(), 16) % 1000 ;; zlib.crc32($bytes) ;; #dict.pop($str, $int)
    #deque.popleft() ;; len(#deque) ;; #deque[$small] ;; #interval.width ;; $uint & MASK
    operator.attrgetter('x')($namedtuple) ;; operator.itemgetter(-1)($ints) ;; eval($numeral)
    math.prod($int_source) ;; range($small, 9, 2)[$small] ;; $match.start()
    #defaultdict[$str] ;; len(range($small, $int % 9, $small)) ;; {1: $int, 2: $int}.get($int, 0)
    """,
    "float": FLOAT_ARITHMETIC
    + """
    float($numeral) ;; $float ** $small ;; $float ** $float ;; math.hypot($float, $float)
    math.fsum($floats) ;; sum($$float for @float in $floats) ;; max($floats) ;; $row.score
    $timedelta.total_seconds() ;; float($decimal) ;; $datetime.timestamp() ;; $float or $float
    float(np.sum($ndarray)) ;; float($dense_vector[$small]) ;; $number / $number ;; clamp($float)
    statistics.mean($floats) ;; math.copysign($float, $float) ;; divmod($float, $number)[1]
    """,
    "number": """
    $int ;; $float ;; $bool ;; $int if $bool else $float ;; $number + $number ;; $number * $number
    $number - $number ;; $number // $number ;; $number % $number ;; -$number ;; abs($number)
    max($number, $number) ;; min($number, $number) ;; sum([$number, $number, $number]) ;; +$number
    $number ** $small ;; round($number, $small) ;; $number or $number ;; sum($floats)
    $bool & $bool ;; $bool ^ $int
    $np_float32 * $number ;; $np_int64 + $number ;; $ndarray[$small]
    """,
    "bool": COMPARISONS
    + """
    $number < $number ;; $number == $number ;; $any == $any ;; $any != $any ;; bool($any)
    #any is None ;; #any is True ;; isinstance($any, $type) ;; isinstance($number, (int, str))
    type($any) is $type ;; type($number) == type($number) ;; $str < $str ;; $str in $str
    $str in $dict ;; $str not in STOP_WORDS ;; $int in $set ;; $number in (1, 2.5, None) ;; ENABLED
    $str in ('a', 'é', '') ;; $str.startswith(($str, $char)) ;; $ints < $ints ;; $pair <= $pair
    any($$bool for @int in $int_source) ;; all($$bool for @char in $str) ;; $set <= $set
    #ints is #ints2 ;; $int in range($small, $int % 99) ;; $int in Interval($int) ;; $date < $date
    $datetime >= $datetime ;; $decimal > $int ;; bool(re.search($regex, $str)) ;; $int in $iterator
    $float in $floats ;; $bigint > $number ;; hasattr($any, 'lower') ;; $dict == $dict
    """,
    "char": "$str[$small] ;; #str[$int % len(#str)] ;; chr($int % 26 + 97) ;; chr($int % 1000)",
    "str": r"""
    $str + $str ;; $str * $small ;; $str[$small:]
    $str[:$int] ;; $str[$small:$int:$small] ;; $char
    $str[::-1] ;; $str.lower() ;; $str.upper() ;; $str.strip() ;; $str.title() ;; $char.upper()
    $str.replace($str, $str) ;; $str.lstrip($str) ;; $str.zfill($small) ;; $str.join($str_source)
    str($any) ;; repr($any) ;; str($number) ;; $strs[$small] ;; $str or $str ;; $char + $char
    $str if $bool else $str ;; PREFIX + $str ;; $row.name ;; $pair[1] ;; NAMES[$small] ;; $numeral
    f'{$any}-{$int}' ;; f'{$str!r:>8}{$number}' ;; f'{$int:{$int_spec}}' ;; f'{$float:.2f}é'
    f'{$any!a}{$char}' ;; format($float, $float_spec) ;; format($str, $str_spec) ;; f'{$int:03d}'
    '%s:%d' % ($any, $number) ;; '%5.1f%%' % $float ;; '%s' % $any ;; '%(a)s' % $dict
    '{} {}'.format($any, $any) ;; '{1}{x:>4}{0!r}'.format($str, $int, x=$int) ;; hex($int)
    re.sub($regex, $char, $str) ;; re.sub($regex, r'<\g<0>>', $str) ;; $match.group($small)
    WORD.sub(lambda @match: $$str + @match[0], $str) ;; $bytes.decode() ;; json.dumps($any)
    $date.isoformat() ;; $datetime.strftime($date_format) ;; str($decimal) ;; f'{$decimal:.1f}'
    max($str_source, key=len) ;; min($str_source) ;; type($any).__name__ ;; str($timedelta)
    $str.partition($char)[$small] ;; ''.join(sorted($str)) ;; hashlib.sha1($bytes).hexdigest()
    """,
    "numeral": "str($int) ;; $numeral.strip() ;; $numeral + $numeral",
    "bytes": "$str.encode() ;; $bytes + $bytes ;; $bytes[$small:] ;; base64.b64encode($bytes)",
    "int_source": """
    $ints ;; $ints ;; $tuple ;; $set ;; $bytes ;; $iterator ;; $dict.values() ;; range($small)
    range($small, $int % 9) ;; range($int % 9, $small, -2) ;; range($small, $small, $small)
    range(#int, #int + 3) ;; reversed($ints) ;; reversed(range($small)) ;; ($int, $int)
    #deque ;; #iterator ;; heapq.nlargest(2, $int_source) ;; itertools.chain.from_iterable($grid)
    """,
    "iterator": """
    $$int for @int in $int_source ;; $$int for @str in $str_source if $$bool ;; iter($int_source)
    map($function, $int_source) ;; map(len, $str_source) ;; filter(None, $int_source)
    filter(lambda @int: $$bool, $int_source) ;; count_down($small) ;; map(ord, $str)
    itertools.chain($int_source, $int_source) ;; itertools.islice($int_source, $small)
    itertools.accumulate($int_source) ;; $$int for @int, @int2 in zip($int_source, $int_source)
    $$int for @int, @int2 in itertools.pairwise($int_source) ;; map(max, $int_source, $int_source)
    """,
    "str_source": """
    $strs ;; $strs ;; $str ;; $dict ;; $str_set ;; $dict.keys() ;; reversed($str) ;; $str.split()
    map(str, $int_source) ;; $$str for @str in $str_source ;; map(str.strip, $strs)
    """,
    "function": """
    lambda @int: $$int ;; functools.partial(add_all, $int) ;; abs if $bool else clamp
    """,
    "ints": """
    [$int, $int] ;; [] ;; [$int] * $small ;; $ints + $ints ;; $ints[$small:] ;; $ints[::$small]
    list($int_source) ;; sorted($int_source) ;; sorted($int_source, key=lambda @int: $$number)
    sorted($ints, reverse=$bool) ;; [$$int for @int in $int_source] ;; [*$int_source, $int]
    [$$int for @int in $int_source if $$bool] ;; [$$int for @int, @char in enumerate($str)]
    [$$int for @ints in $grid for @int in @ints] ;; $ints.copy() ;; $grid[$small] ;; $ints or $ints
    $ints if $bool else $ints ;; PRIMES[:$small] ;; [*@ints for @ints in $grid]
    """,
    "floats": """
    [$float, $float] ;; [$$float for @float in $floats] ;; sorted($floats) ;; $floats + $floats
    [$$float for @float, @int in zip($floats, $int_source)] ;; $ndarray.tolist() ;; $floats[1:]
    """,
    "strs": """
    $str.split() ;; $str.split($char)
    $str.rsplit($str, $small) ;; list($str_source) ;; [$str, $str]
    sorted($str_source) ;; sorted($strs, key=lambda @str: ($$int, @str), reverse=$bool)
    [$$str for @str in $str_source if $$bool] ;; re.findall($regex, $str) ;; re.split($regex, $str)
    $strs[:$small] ;; $strs + $strs
    list(set($strs)) ;; [@match[0] for @match in PAIR.finditer($str)]
    """,
    "grid": """
    [$ints, $ints] ;; [$ints] * 2 ;; [#ints, #ints] ;; [$$ints for @int in $int_source] ;; $grid[:]
    [[$$int for @int in range(2)] for @int2 in range($small)]
    copy.deepcopy($grid) ;; sorted($grid)
    """,
    "pair": "$int, $str ;; max(enumerate($strs)) ;; min($pair, $pair) ;; $dict.popitem()[::-1]",
    "tuple": "tuple($int_source) ;; $int, $int ;; $tuple + $tuple ;; $tuple[1:] ;; *$ints, $int",
    "dict": """
    {} ;; {$str: $int, $str: $int} ;; {'a': $int, 'b': $int} ;; dict($dict) ;; $dict | $dict
    {$$str: $$int for @str in $str_source} ;; {**$dict, $str: $int} ;; dict(a=$int, **$dict)
    {@str: $$int for @str, @int in $dict.items() if $$bool} ;; dict(zip($str_source, $int_source))
    dict(zip($str, $ints), a=$int)
    dict.fromkeys($str_source, $int) ;; dict($counter)
    dict(sorted($dict.items())) ;; CODES.copy()
    """,
    "counter": "Counter($str_source) ;; $counter + $counter",
    "dict_keys": "$dict.keys()",
    "dict_values": "$dict.values()",
    "dict_items": "$dict.items()",
    "set": """
    set($int_source) ;; {$int, $int}
    {$$int for @int in $int_source} ;; $set | $set ;; $set & $set
    $set - $set ;; $set ^ $set ;; {1, 9, 17} ;; {*$ints, $int} ;; $set.union($int_source)
    """,
    "str_set": "set($str_source) ;; $str_set - STOP_WORDS ;; $str_set & $str_set ;; {$str, $char}",
    "frozenset": "frozenset($int_source)",
    "row": "Row(id=$int, name=$str, score=$float) ;; Row(**$row.asDict())",
    "namedtuple": "Point($int, $int) ;; Point($int) ;; Point(y=$int, x=$int)",
    "match": "re.search($regex, $str) ;; PAIR.search($str) ;; PAIR.match($str)",
    "hash": "hashlib.sha256($bytes)",
    "date": """
    $date + $timedelta ;; $datetime.date() ;; date(2024, $int % 13, $int % 32) ;; max($date, $date)
    date.fromisoformat($date_text) ;; $date.replace(day=$small)
    """,
    "datetime": """
    datetime.datetime.strptime($date_text, '%Y-%m-%d')
    datetime.datetime.fromisoformat($date_text)
    $datetime - $timedelta
    datetime.datetime.fromtimestamp($number) ;; $datetime.astimezone($timezone)
    datetime.datetime.combine($date, $time) ;; $datetime.replace(hour=$small, tzinfo=None)
    """,
    "timedelta": """
    $date - $date ;; $datetime - $datetime ;; timedelta(days=$int) ;; timedelta(seconds=$float)
    $timedelta * $number ;; -$timedelta ;; $timedelta / $int
    """,
    "decimal": """
    $decimal + $decimal ;; $decimal * $decimal
    $decimal / $decimal ;; $int - $decimal ;; -$decimal
    Decimal($numeral) ;; Decimal(str($float))
    round($decimal, $small) ;; sum([$decimal, $decimal])
    $decimal.quantize(Decimal('0.1'), rounding=decimal.ROUND_HALF_UP) ;; max($decimal, $decimal)
    """,
    "ndarray": """
    np.array($floats) ;; np.array($ints)
    $ndarray * $number ;; $ndarray + $ndarray ;; $ndarray[1:]
    np.abs($ndarray) ;; #ndarray[#ndarray > $number] ;; $dense_vector.toArray() ;; np.zeros(3)
    np.where($ndarray > 0, $number, $number)
    #ndarray - #ndarray.mean() ;; $ndarray.astype($dtype)
    """,
    "any": """
    $int ;; $float ;; $str ;; $bool ;; $number ;; $ints ;; $strs ;; $dict ;; $pair ;; $set ;; $row
    $date ;; $decimal ;; $char
    $any if $bool else $any ;; $any or $any ;; $any and $any ;; MISSING
    [$any, $any] ;; $any, $any ;; {$str: $any} ;; {$number: $any, $number: $any} ;; $any + $any
    $dict.get($str) ;; SETTINGS.get($str) ;; json.loads($json_text) ;; json.loads($json_text)['a']
    $any[$small] ;; $any * $small
    $type($any) ;; getattr($row, 'name', $any) ;; $int if $bool else None
    list(zip($str_source, $int_source)) ;; list(enumerate($str_source, $int)) ;; $match.groups()
    $str.format(**$dict) ;; list(zip(*$grid)) ;; max($dict, key=#dict.get) ;; isinstance($any, None)
    $counter.most_common($small) ;; list($dict.items()) ;; $row.asDict() ;; max($any, $any)
    list(itertools.product($tuple, $strs)) ;; list(itertools.combinations($ints, 2)) ;; len($any)
    """,
}
_SIMPLE_STATEMENTS = """
    #int += $int ;; #int -= $int ;; #int *= $int ;; #int //= $int ;; #int ^= $int ;; #int %= $int
    #int &= MASK ;; #int >>= 1 ;; #float += $number ;; #float *= $float ;; #number += $number
    #int, #int2 = #int2, $int ;; !int = !int2 = $int
    !int, !str = $pair ;; !int, *!ints = $int_source
    *!strs, !str = $str_source ;; !int, !int2 = $int_source ;; (!int, !str), !float = $pair, $float
    !int, !str, !float = $row ;; !ints = #ints
    !dict = #dict ;; !ints = #grid[$small] ;; #any = $any
    +#str += $str ;; +#str += $char ;; +#ints.append($int) ;; +#ints.append($any) ;; +#ints += $ints
    +#ints.extend($tuple) ;; +#ints.insert($small, $int)
    +#strs.append($str) ;; +#grid.append($ints)
    +#floats.append($float) ;; +#ints[$small:$small] = $ints ;; +#ints *= 2 ;; +#tuple += $tuple
    #ints[$small] = $int ;; #ints[$small] += $int ;; #ints[0], #ints[-1] = #ints[-1], #ints[0]
    del #ints[$small] ;; del #ints[$small:] ;; #ints.sort() ;; #ints.reverse() ;; #ints.remove($int)
    #ints.clear() ;; #strs.sort(key=lambda @str: $$int) ;; #grid[$small][$small] = $number
    #dict[$str] = $int ;; #dict[$str] += $int
    #dict[#str] = #dict.get(#str, 0) + 1 ;; del #dict[$str]
    #dict.update($dict) ;; #dict.setdefault($str, $any) ;; #dict |= $dict ;; #counter[$str] += $int
    #defaultdict[$str] += 1 ;; #set.add($int) ;; #set.discard($int) ;; #set |= $set ;; #set -= $set
    #str_set.add($str) ;; #ndarray[$small] = $number ;; #ndarray *= 2 ;; assert $bool, $str
    !iterator = $iterator ;; !function = $function ;; !match = $match ;; !ints = list(#iterator)
    +#deque.append($int) ;; #interval.low += $int
    !interval = #interval ;; !int, !int2 = #iterator
    +#ints.extend($iterator) ;; #set.update($int_source) ;; #counter.update($str_source)
"""
CONTROL_FLOW = """
    if $bool:
        $block

    if $bool:
        $block
    else:
        $block

    if $bool:
        $block
    elif $bool:
        $block
    else:
        $block

    try:
        $block
    except $exception:
        $block
"""
LOOPS = """
    for @int in $int_source:
        $loop

    for @int in $int_source:
        $loop
    else:
        $block

    for @char in $str:
        $loop

    for @int, @float in enumerate($floats):
        $loop

    @index = 0
    while @index < 5 and $bool:
        @index += 1
        $loop

    @index = $int % 6
    while True:
        @index -= 1
        if not @index >= 0:
            break
        $loop
"""
_COMPOUND_STATEMENTS = """
    for @str in $str_source:
        $loop

    for @str, @int in $dict.items():
        $loop

    for @int, (@str, @int2) in enumerate(zip($str_source, $int_source)):
        $loop

    @index = 3
    while (@index := @index - 1) >= 0:
        $loop
    else:
        $block

    if $any:
        $block

    if #any is not None and $bool:
        $block

    if isinstance(#any, $type):
        #any = #any * 2
    else:
        $block

    if @match := $match:
        #str = @match[0]
        $block

    if $bool:
        !int = $int

    if $bool:
        del #int

    @index = {'low': $int}
    @index['high' if $bool else 'low'] = $int
    #int = clamp($int, **@index)

    try:
        #int = next(#iterator)
    except Exception:
        $block
    !ints = list(#iterator)

    try:
        $block
    except:
        $block

    try:
        $block
    except ($exception, $exception) as error:
        #str = str(error)
    except Exception:
        $block
    else:
        $block

    try:
        $block
    finally:
        $block

    try:
        $block
        raise $exception($str)
    except $exception:
        $block
        if $bool:
            raise
    finally:
        $block

    try:
        #int = require_positive($int)
        $block
    except ValueError as error:
        if $bool:
            raise KeyError($str) from error
        #bool = isinstance(error, RangeError)

    def !function(@int):
        nonlocal #int
        #int += $$int
        return $$int

    def !function(@int, @float=$float, *@tuple, @str=$str):
        if $$bool:
            return $$int
        #ints[:1] = [$$int]
        return $$int

    def !function(@int):
        for @int2 in $int_source:
            try:
                if $$bool:
                    return $$int
            except $exception:
                break
        return @int

    def @index(@small, @int):
        if @small <= 0:
            return $$int
        @index2 = $$int
        return @index(@small - 1, $$int) + @index2
    #int = @index($int % 5, $int)

    def @index(@ints):
        try:
            return [$$any, *@index(@ints[1:])] if @ints else []
        except $exception:
            return [$$int]
    #any = @index($ints)

    def @index(@int):
        for @int2 in $int_source:
            if $$bool:
                yield $$int
        yield from $int_source
    !iterator = @index($int)

    def @index():
        nonlocal #int
        try:
            yield $int
            #int += 1
            yield $int
        except $exception:
            yield -1
    !iterator = @index()

    match $any:
        case None | '':
            $block
        case int(@int) if $$bool:
            $block
        case str() | float():
            $block

    match $any:
        case [@any, *_]:
            #any = @any
        case {'a': @any}:
            #any = @any
        case _:
            $block

    match $int % 3, $str:
        case 0, 'a' | 'é':
            $block
        case (1 | 2) as @int, @str:
            $block
"""
GRAMMAR = Grammar(
    {name: split_templates(text) for name, text in _EXPRESSIONS.items()},
    split_templates(_SIMPLE_STATEMENTS),
    [*split_paragraphs(CONTROL_FLOW + LOOPS) * 2, *split_paragraphs(_COMPOUND_STATEMENTS)],
    [
        *["int", "int", "str", "str", "float", "number", "any", "ints"] * 3,
        *["bool", "char", "strs", "floats", "dict", "set", "grid", "pair", "tuple", "str_set"],
        *["row", "date", "datetime", "timedelta", "decimal", "ndarray", "bytes", "counter"],
    ],
    mistype_rate=0.015,
)

# Integers beyond 64 bits, of which the compiler keeps only the bits that can reach a result.
_WORD_ARITHMETIC = """
    $int + $int ;; $int - $int ;; $int * $int ;; $int * $int ;; $int ^ $int ;; $int | $int ;; -$int
    $int & $int ;; ~$int ;; $int << 13 ;; $int << $small ;; $int >> 29 ;; $int >> $small ;; $bool
    $int * 0x9E3779B97F4A7C15 ;; $int * 31 + $int ;; $int + 2**64 ;; $int if $bool else $int
    $uint ;; $uint ;; $uint ;; $uint ;; $uint ;; $uint ;; $uint ;; $uint
"""
_WORD_REDUCTIONS = """
    $int & MASK ;; $int & 0xFFFFFFFFFFFFFFFF ;; 0xFFFFFFFF & $int ;; $int & 2**63 ;; $int & -256
    $int % 2**64 ;; $int % 2**32 ;; $int % 8 ;; $int % MODULUS ;; $int % $int ;; $int // 2**40
    $int // $int ;; $int >> 64 ;; $int & 2**65 - 1 ;; $int * $int % -97
"""
WORD_GRAMMAR = Grammar(
    {
        "int": split_templates(_WORD_ARITHMETIC),
        "uint": split_templates(_WORD_REDUCTIONS),
        "bool": ["$uint < $uint", "$uint & 1 == 1", "$int >= $uint", "$uint == $int", "not $uint"],
        "exit": ["return $uint"],
    },
    split_templates("""
        #int *= $int ;; #int += $int ;; #int ^= $uint ;; #int <<= 5 ;; #int &= MASK ;; #int %= 2**32
        #int = $uint ;; #int = $uint ;; #int >>= 7 ;; #int, #int2 = #int2, $uint ;; #int %= MODULUS
    """),
    [*split_paragraphs(CONTROL_FLOW), *["for @int in $ints:\n    $loop"] * 4],
    ["int"],
    mistype_rate=0.005,
)
