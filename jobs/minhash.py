"""Puts sets into buckets by MinHash, so that a join on the bucket finds near-duplicates.

input   id, items array<int>
output  id, buckets array<long>: one for each band of the signature
"""

import common
import numpy as np
import pyarrow as pa

import iodc_spark as iodc

PRIME = 2147483647
MAX_HASHES = 256  # as in minhash_job.c

parser = common.create_parser(__doc__)
parser.add_argument(
    "--hashes", type=common.parse_positive_int, default=64, help="the signature's length"
)
parser.add_argument(
    "--bands", type=common.parse_positive_int, default=8, help="more bands match less similar sets"
)


def generate_input(args):
    def generate_sets(rng, row_count):
        offsets = np.append(0, rng.integers(20, 181, row_count).cumsum())
        items = rng.integers(0, 1 << 24, offsets[-1], np.int32)
        return {"items": pa.ListArray.from_arrays(offsets, items)}

    common.write_generated_input(args.input, args.generate, args.seed, generate_sets)


def draw_hash_coefficients(args):
    """Returns the arrays `a` and `b` of the hash functions `(a * item + b) % PRIME`."""
    return np.random.default_rng(args.seed).integers(1, PRIME, (2, args.hashes), np.uint32)


def run_job(spark, args):
    if args.hashes > MAX_HASHES or args.hashes % args.bands:
        raise common.JobError(f"--hashes must be a multiple of --bands, and at most {MAX_HASHES}.")
    a, b = common.to_constant(args, draw_hash_coefficients(args))
    bucket_kernel = common.create_kernel(
        args, "minhash", "minhash_buckets", hashes=args.hashes, buckets=iodc.Out(args.bands)
    ).bind(a=a, b=b, prime=PRIME, bands=args.bands)
    sets = common.read_input(spark, args)
    bucket_kernel.map(sets, "items", into="buckets", keep=["id"]).write.parquet(args.output)


if __name__ == "__main__":
    common.main(parser, generate_input, run_job)
