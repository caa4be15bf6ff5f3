"""The PUMA jobs beside their plain references, on generated and on awkward data."""

import gzip
import os
import random
import subprocess
import zlib
from pathlib import Path

import puma_reference as reference
import pytest
from conftest import marla, report

CENTROIDS = b"2 0.5 m1 3 1_5,2_1,3_3\r\n10 0.5 m2 3 1_5,2_1,3_3\r\n\r\n3 0.9 m3 4 4_1,5_5,2_4,30_2\r\n7 0 m4 1 none_1"
JOBS = {
    "grep": ("text", {"pattern": r"t[a-z]+|^\S\S|a\s+a|x$"}),
    "histogram-ratings": ("movies", {}),
    "histogram-movies": ("movies", {}),
    "classification": ("movies", {"centroids": CENTROIDS}),
    "word-count": ("text", {}),
    "inverted-index": ("text", {}),
    "term-vector": ("text", {"cutoff": 2}),
    "sequence-count": ("text", {}),
    "k-means": ("movies", {"clusters": 12, "iterations": 4}),
    "self-join": ("keys", {}),
    "adjacency-list": ("edges", {}),
    "ranked-inverted-index": ("sequences", {}),
    "tera-sort": ("records", {}),
}
WAYS = [
    "",
    "--reducers 7 --workers 3 --chunk-size 5000 --policy static",
    "--reducers 2 --workers 2 --buffer-size 20kB --policy actcap",
    "--reducers 40 --workers 2 --tasks-per-node 3 --cores 3",
]


def generated(kind):
    if kind == "sequences":
        return [(b"counts", reference.sequence_count(generated("text")))]
    for seed in range(3):
        size = "--count=1500" if kind == "records" else f"--bytes={20000 + 30001 * seed}"
        marla("gen", kind, size, f"--seed={seed}", "-o", f"part{seed}")
    return [(b"part%d" % seed, Path(f"part{seed}").read_bytes()) for seed in range(3)]


def awkward(kind):
    """Few distinct fields, so ties abound; one key on a third of the lines; and fields that start alike."""
    rng = random.Random(kind)
    odd = [b"a", b"a\0", b"a\x01", b"a!", b"ab", b"tx", b"\xc3\xa9", b"\xff", b"w" * 15, b"w" * 16, b"w" * 15 + b"\0"]

    def field():
        return b"giant" if rng.random() < 0.33 else rng.choice(odd)

    def line():
        if kind == "text":
            words = [field().replace(b"\xff", b"a|b").replace(b"\xc3\xa9", b"x") for _ in range(rng.randrange(8))]
            return rng.choice([b" ", b"\t", b" \x0b\x0c "]).join(words)
        if kind == "movies":
            reviews = (b"%d_%d" % (user, rng.choice([1, 3, 5, 5])) for user in rng.sample(range(7), rng.randint(1, 4)))
            return field() + b":" + b",".join(reviews)
        if kind == "sequences":
            return b"%s|b|%s|%s\t%d" % (field(), field(), field(), rng.choice([1, 2, 10, 256, 2**40]))
        return b",".join(field() for _ in range(2 if kind == "edges" else rng.randint(2, 3)))

    if kind == "records":
        stems = [
            b"giant key!",
            b"\0" * 10,
            b"\xff" * 10,
            b"1234567\n\r\0",
            b"1234567\n\r\1",
            b"\x1f\x8b\x08" * 3 + b"!",
        ]
        records = [rng.choice(stems) + rng.choice([b"\0" * 90, rng.randbytes(90)]) for _ in range(3000)]
        return [(b"a", b"".join(records[:2999])), (b"empty", b""), (b"one", records[-1])]
    long = b"L" * 300_000
    longest = {"text": b"t%s a a" % long, "movies": long + b":1_1", "sequences": long + b"|d\t1"}.get(
        kind, long + b",a"
    )
    return [
        (b"crlf", b"\xef\xbb\xbf" * (kind != "text") + b"".join(line() + b"\r\n" for _ in range(1500)) + b"\r\n"),
        (b"empty", b""),
        (b"long", longest + b"\n"),
        (b"no end\t\xe9", b"\n\n".join(line() for _ in range(1500))),
    ]


def flags(options):
    if "centroids" in options:
        Path("centroids").write_bytes(options["centroids"])
    return [f"--{name}={'centroids' if name == 'centroids' else value}" for name, value in options.items()]


def agree(job, files, options, ways=WAYS):
    Path("in").mkdir(exist_ok=True)
    for name, text in files:
        Path("in", os.fsdecode(name)).write_bytes(text)
    expected = getattr(reference, job.replace("-", "_"))(files, **options)
    for way in ways:
        marla("run", job, "in", "-o", "out", "--overwrite", "--report=r.json", *flags(options), *way.split())
        assert Path("out").read_bytes() == expected, way
    return expected


@pytest.mark.parametrize("data", [generated, awkward])
@pytest.mark.parametrize("job", JOBS)
def test_a_job_agrees_with_its_reference_for_any_workers_reducers_and_policy(job, data):
    kind, options = JOBS[job]
    assert agree(job, data(kind), options)


@pytest.mark.parametrize("job", JOBS)
def test_empty_input_gives_empty_output(job):
    assert agree(job, [(b"empty", b"")], JOBS[job][1], ["", "--reducers 3"]) == b""


@pytest.mark.parametrize("job", JOBS)
def test_compressed_input_gives_the_same_in_a_folder_of_parts(job):
    kind, options = JOBS[job]
    text = b"".join(text for _, text in generated(kind))
    Path("in.gz").write_bytes(gzip.compress(text))
    marla("run", job, "in.gz", "-o", "out/", "--reducers=3", "--chunk-size=10000", *flags(options))
    expected = getattr(reference, job.replace("-", "_"))([(b"in.gz", text)], **options)
    assert b"".join(Path(f"out/part-0000{part}").read_bytes() for part in range(3)) == expected


@pytest.mark.parametrize("pattern", ["", "^", "a*", r"\Aa", "[^x]+", "-?a", r"\ba\w\b", "(?i)GIANT", ".$"])
def test_grep_matches_within_lines(pattern):
    agree("grep", awkward("text"), {"pattern": pattern}, [""])


def test_k_means_stops_when_it_has_settled_or_at_its_limit():
    files, rounds = generated("movies"), []
    for iterations in (1, 2, 50):
        agree("k-means", files, {"centroids": CENTROIDS, "iterations": iterations}, [""])
        rounds.append([stage["name"] for stage in report()["stages"]].count("map"))
    assert rounds[:2] == [1, 2] and 2 <= rounds[2] < 50


@pytest.mark.parametrize("job", ["grep --pattern=[a-z]+", "term-vector --cutoff=1", "word-count"])
def test_memory_and_cores_do_not_show_in_the_parts_of_a_folder(job):
    marla("gen", "text", "--bytes=1MB", "-o", "text")
    for name, options in (("a/", "--cores=1"), ("b/", "--cores=2 --buffer-size=64kB")):
        marla("run", *job.split(), "text", "-o", name, "--reducers=300", "--chunk-size=500kB", *options.split())
    subprocess.run(["diff", "-rq", "a", "b"], check=True)


@pytest.mark.parametrize(
    ("job", "name"), [("sequence-count", "a|b"), ("inverted-index", "a\nb"), ("term-vector", "a\nb")]
)
def test_a_name_that_would_change_the_outputs_meaning_is_refused(job, name):
    Path(name).write_text("x y z\n")
    assert "rename the file" in marla("run", job, name, "-o", "out", status=1).stderr


BAD = {
    "movies": [b"no colon", b"m:", b"m:1_6", b"m:1_3,", b"m:_3", b":1_3", b"m:1_33", b"m:a b_3", b"m:1_3\rn:2_4"],
    "edges": [b"1", b"1,", b"1,2,3"],
    "keys": [b"1", b"1,", b"1,2\r3,4"],
    "sequences": [b"a|b|c|d", b"abcd\t1", b"a|b|c|d\t-1", b"a|d\t1\rb|d\t2"],
}


@pytest.mark.parametrize("job", [job for job, (kind, _) in JOBS.items() if kind in BAD])
def test_a_malformed_record_names_its_file_and_position(job):
    kind, options = JOBS[job]
    good = b"".join(text for _, text in generated(kind))
    for bad in BAD[kind]:
        for before in (b"", good):
            Path("data").write_bytes(before + bad + b"\n" + good)
            ended = marla("run", job, "data", "-o", "out", "--fresh", "--reducers=2", *flags(options), status=1)
            line, shown = before.count(b"\n") + 1, bad.decode().replace("\r", "\\r")
            assert f"data, line {line:,} (byte {len(before):,}), `{shown}`: " in ended.stderr
            assert not Path("out").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("tera-sort in", "in ends inside a record"),
        ("grep in --pattern (", "--pattern ("),
        ("term-vector in --cutoff many", "--cutoff many"),
        ("k-means in --clusters 0", "--clusters 0"),
        ("classification in", "give --centroids"),
        ("classification in --centroids missing", "missing"),
        ("classification in --centroids in", "in: line 2: a line must be"),
        ("classification in --centroids spaced", "spaced: line 1: a line must be"),
        ("word-count in --verify", "--verify"),
    ],
)
def test_bad_options_and_files_are_refused_before_the_start(arguments, words):
    Path("in").write_text("0 0.5 m 1 7_3\nsomething else\n")
    Path("spaced").write_text("0 0.5 m 3 a_5,b_1,Apt 12 x_3\n")
    assert words in marla("run", *arguments.split(), "-o", "out", status=2).stderr
    assert sorted(os.listdir()) == ["in", "spaced"]


def test_changed_centroids_make_another_job_and_are_never_overwritten():
    agree("classification", generated("movies"), {"centroids": CENTROIDS}, [""])
    job = ["run", "classification", "in", "--centroids=centroids"]
    assert "already finished" in marla(*job, "-o", "out").stderr
    Path("centroids").write_bytes(CENTROIDS + b"\n")
    marla(*job, "-o", "out", status=2)
    marla(*job, "-o", "centroids", "--overwrite", status=2)


def test_generated_records_are_gensorts():
    marla("gen", "records", "--count=25000", "-o", "records")
    text = Path("records").read_bytes()
    records = [text[at : at + 100] for at in range(0, len(text), 100)]
    assert records[0][:10] == b"AsfAGHM5om"
    assert sum(map(zlib.crc32, records[:1000])) == 0x1F5DFB3631A
    x = 0
    for number, record in enumerate(records):
        x = (0x2360ED051FC65DA44385DF649FCCF645 * x + 0x4A696D47726179524950202020202001) % 2**128
        assert (record[0], int(record[12:44], 16)) == (32 + (x >> 64) % 95, number)


@pytest.mark.parametrize("kind", ["movies", "edges", "keys"])
@pytest.mark.parametrize("size", [0, 3, 77, 2**21 + 1])
def test_generated_lines_are_whole_have_their_size_and_ignore_the_cores(kind, size):
    for name, cores in (("a", 1), ("b", 3)):
        marla("gen", kind, f"--bytes={size}", f"--cores={cores}", "-o", name)
    text = Path("a").read_bytes()
    assert len(text) == size and text == Path("b").read_bytes()
    form = {"movies": "[0-9]+:[0-9]+_[1-5](,[0-9]+_[1-5])*", "edges": "[0-9]+,[0-9]+", "keys": "([0-9]+,){3}[0-9]+"}
    others = subprocess.run(["grep", "-vxE", form[kind], "a"], capture_output=True, check=False).stdout
    assert others == (b"\n" * size if size < 4 else b"")
