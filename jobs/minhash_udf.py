"""The kernel of `minhash.py --language python`."""

import iodc_spark as iodc


@iodc.udf("array<long>")
def minhash_buckets(items, a, b, prime, bands):
    """Returns one bucket for each band of the signature of the set `items`."""
    if items is None:
        return None
    items = [item & 0xFFFFFFFF for item in items]  # unsigned, as in minhash.c
    signature = [
        min(((multiplier * item + offset) % prime for item in items), default=prime)
        for multiplier, offset in zip(a, b, strict=True)
    ]
    width, buckets = len(signature) // bands, []
    for band in range(bands):
        bucket = band + 1
        for value in signature[band * width : (band + 1) * width]:
            bucket = (bucket ^ value) * 0x9E3779B97F4A7C15 & 0xFFFFFFFFFFFFFFFF
        buckets.append(bucket - 2**64 if bucket >= 2**63 else bucket)  # Spark's long is signed
    return buckets
