"""Compares each job with the same computation in NumPy, plain Python or Spark SQL."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest


@pytest.fixture(params=["c", "python"])
def run_generated_job(spark, load_job, request):
    def generate_and_run(name, row_count, *options):
        job, args = load_job(name, "--generate", row_count, "--language", request.param, *options)
        job.generate_input(args)
        job.run_job(spark, args)
        return job, args

    return generate_and_run


def read_column(path, name, sort_key="id"):
    return pq.read_table(path).sort_by(sort_key)[name].to_pylist()


def compute_squared_distances(points, others):
    return ((np.array(points)[:, None] - np.array(others)) ** 2).sum(axis=2)


def test_minhash_computes_one_bucket_per_band(run_generated_job):
    job, args = run_generated_job("minhash", 60)

    coefficients = list(zip(*job.draw_hash_coefficients(args).tolist(), strict=True))
    expected = []
    for items in read_column(args.input, "items"):
        assert 20 <= len(items) <= 180
        signature = [min((a * item + b) % (2**31 - 1) for item in items) for a, b in coefficients]
        buckets = list(range(1, 9))
        for index, value in enumerate(signature):
            buckets[index // 8] = (buckets[index // 8] ^ value) * 0x9E3779B97F4A7C15 % 2**64
        expected.append(buckets)
    assert np.array(read_column(args.output, "buckets")).view(np.uint64).tolist() == expected


def test_kmeans_converges_as_lloyds_algorithm_does(spark, run_generated_job, tmp_path, capsys):
    job, args = run_generated_job(
        "kmeans", 100, "--k", 5, "--tolerance", 0, "--assignments", tmp_path / "assignments"
    )

    points = np.array(read_column(args.input, "features"))
    centres, previous_centres, pass_count = job.initialize_centres(spark, args), None, 0
    assert len({tuple(centre) for centre in centres} & {tuple(point) for point in points}) == 5
    while not np.array_equal(centres, previous_centres):
        nearest = compute_squared_distances(points, centres).argmin(axis=1)
        previous_centres, pass_count = centres, pass_count + 1
        centres = np.array([points[nearest == cluster].mean(axis=0) for cluster in range(5)])
    assert np.array(read_column(args.output, "centre", "cluster")) == pytest.approx(
        centres, abs=1e-6
    )
    assert read_column(args.output, "points", "cluster") == np.bincount(nearest).tolist()
    assert read_column(args.assignments, "cluster") == nearest.tolist()
    assert capsys.readouterr().out.count("iteration ") == pass_count > 1


@pytest.mark.parametrize("path", [[], ["--dataframe"]], ids=["scan", "dataframe"])
def test_knn_returns_the_majority_label_of_the_nearest_examples(run_generated_job, path):
    _, args = run_generated_job("knn", 200, *path)

    points, examples = read_column(args.input, "features"), read_column(args.examples, "features")
    nearest = compute_squared_distances(points, examples).argsort(axis=1)[:, :5]
    votes = np.array(read_column(args.examples, "label"))[nearest]
    assert read_column(args.output, "label") == [np.bincount(row).argmax() for row in votes]


def test_ann_descends_the_gradient_of_the_squared_error(run_generated_job):
    job, args = run_generated_job("ann", 300, "--epochs", 3, "--hidden", 12)

    x, y = (np.array(read_column(args.input, name)) for name in ("features", "targets"))
    initial_weights = job.initialize_weights(args, 64, 8).astype(float)
    layers, velocities, errors = (
        [initial_weights[:768].reshape(12, 64), initial_weights[768:].reshape(8, 12)],
        [0, 0],
        [],
    )
    for _ in range(3):
        hidden = 1 / (1 + np.exp(-x @ layers[0].T))
        out = 1 / (1 + np.exp(-hidden @ layers[1].T))
        errors.append(((out - y) ** 2).mean())
        output_error = (out - y) * out * (1 - out)
        hidden_error = output_error @ layers[1] * hidden * (1 - hidden)
        for index, gradient in enumerate([hidden_error.T @ x, output_error.T @ hidden]):
            velocities[index] = args.momentum * velocities[index] - args.rate * gradient / len(x)
            layers[index] = layers[index] + velocities[index]
    written = read_column(args.output, "weights", [("layer", "ascending"), ("unit", "ascending")])
    assert np.array(written[:12]) == pytest.approx(layers[0], abs=1e-5)
    assert np.array(written[12:]) == pytest.approx(layers[1], abs=1e-5)
    assert errors[-1] < errors[0]


def compute_makespan(sequence, times):
    completion_times = [0] * len(times[0])
    for job in sequence:
        for machine, time in enumerate(times[job]):
            completion_times[machine] = (
                max(completion_times[machine], completion_times[machine - 1] if machine else 0)
                + time
            )
    return completion_times[-1]


def build_neh_schedule(order, times):
    schedule = []
    for job in order:
        candidates = (
            [*schedule[:slot], job, *schedule[slot:]] for slot in range(len(schedule) + 1)
        )
        schedule = min(candidates, key=lambda candidate: compute_makespan(candidate, times))
    return schedule


def test_pfsp_keeps_the_best_children_of_each_generation(run_generated_job):
    job, args = run_generated_job("pfsp", 30, "--generations", 2)

    times, orders = read_column(args.times, "times"), read_column(args.input, "order")
    parents, schedules = [sorted(range(20), key=lambda j: -sum(times[j]))], {}
    rng = np.random.default_rng(args.seed)
    for _ in range(2):
        mates, crossover_points = (
            rng.choice(parents, job.MATE_COUNT),
            rng.integers(11, size=job.MATE_COUNT),
        )
        for order, mate, crossover_point in zip(
            orders, mates.tolist(), crossover_points, strict=False
        ):
            child = tuple(dict.fromkeys(mate[:crossover_point] + order))
            schedules[child] = build_neh_schedule(child, times)
        parents = sorted(
            schedules,
            key=lambda individual: (compute_makespan(schedules[individual], times), individual),
        )[: job.ELITE_SIZE]
    assert pq.read_table(args.output).to_pylist() == [
        {
            "makespan": compute_makespan(schedules[individual], times),
            "order": list(individual),
            "schedule": schedules[individual],
        }
        for individual in parents
    ]


def test_wordcount_counts_what_a_regular_expression_finds(spark, load_job):
    job, args = load_job("wordcount", "--generate", 2000)
    job.generate_input(args)
    edge_cases = pa.table({"id": range(5), "text": ["“Été” été—x", "", None, "…", "a\u00a0b 東京"]})
    pq.write_table(edge_cases, f"{args.input}/edge_cases.parquet")

    job.run_job(spark, args)

    text = "\n".join(filter(None, read_column(args.input, "text")))
    words = re.findall("[a-zA-Z0-9\u00c0-\u1fff\u3000-\U0010ffff]+", text)
    counts = {row["word"]: row["count"] for row in pq.read_table(args.output).to_pylist()}
    assert counts == Counter(word.lower() for word in words)
    assert counts["été"] == 2
    assert max(counts, key=counts.get) == "the"


ORDERS_SQL = """
with priced as (
    select region, round(
        aggregate(
            items,
            cast(0 as decimal(18,2)),
            (total, item) -> cast(total + item.quantity * item.unit_price as decimal(18,2))
        ) * (1 - coalesce(discount, 0)),
        2
    ) as total
    from {orders} where day >= date'2026-01-24'
)
select region, count(*) as orders, sum(total) as revenue,
    slice(sort_array(collect_list(total), false), 1, 3) as largest
from priced group by region
"""


@pytest.mark.parametrize("options", [[], ["--dataframe"]])
def test_orders_equals_spark_sql(spark, load_job, options):
    job, args = load_job("orders", "--generate", 3000, *options)
    job.generate_input(args)
    job.run_job(spark, args)

    expected = spark.sql(ORDERS_SQL, orders=spark.read.parquet(args.input)).collect()
    assert sum(row.orders for row in expected) == 700
    assert sorted(spark.read.parquet(args.output).collect()) == sorted(expected)
