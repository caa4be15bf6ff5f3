"""The 13 PUMA jobs, as plainly as Python can say them. Each takes the files' names and bytes, and gives the output."""

import math
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from fractions import Fraction
from itertools import combinations

Files = list[tuple[bytes, bytes]]
Reviews = list[tuple[bytes, int]]
Centroids = dict[bytes, tuple[float, Reviews]]


def lines(files: Files) -> list[bytes]:
    stripped = (line.removeprefix(b"\xef\xbb\xbf").strip() for _, text in files for line in text.split(b"\n"))
    return [line for line in stripped if line]


def table(rows: Iterable[tuple[bytes, bytes]]) -> bytes:
    return b"".join(key + b"\t" + value + b"\n" for key, value in rows)


def counted(keys: Iterable[bytes]) -> bytes:
    return table((key, b"%d" % count) for key, count in sorted(Counter(keys).items()))


def falling(counts: Counter[bytes]) -> list[tuple[bytes, int]]:
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))


def reviews_of(text: bytes) -> Reviews:
    return [(review.strip()[:-2], int(review.strip()[-1:])) for review in text.split(b",")]


def movies(files: Files) -> list[tuple[bytes, Reviews]]:
    return [(line.split(b":")[0], reviews_of(line.split(b":", 1)[1])) for line in lines(files)]


def grep(files: Files, pattern: str) -> bytes:
    texts = (line.removesuffix(b"\r") for _, text in files for line in text.split(b"\n"))
    found = Counter(match[0] for text in texts for match in re.finditer(pattern.encode(), text) if match[0])
    return table((b"%d" % count, match) for match, count in falling(found))


def histogram_ratings(files: Files) -> bytes:
    return counted(b"%d" % rating for _, reviews in movies(files) for _, rating in reviews)


def histogram_movies(files: Files) -> bytes:
    means = (Fraction(sum(rating for _, rating in reviews), len(reviews)) for _, reviews in movies(files))
    return counted(b"%.1f" % ((math.floor(2 * mean) + 1) / 2) for mean in means)


def parse_centroids(text: bytes) -> Centroids:
    rows = [line.split() for line in lines([(b"", text)])]
    return {row[0]: (float(row[1]), reviews_of(row[-1])) for row in rows}


def nearest(reviews: Reviews, centroids: Centroids) -> tuple[bytes, Fraction]:
    """The cluster, and the square of the cosine."""
    squares = {}
    for index, (_, centroid) in centroids.items():
        theirs = dict(centroid)
        pairs = [(rating, theirs[user]) for user, rating in reviews if user in theirs]
        lengths = sum(a * a for a, _ in pairs) * sum(b * b for _, b in pairs)
        squares[index] = Fraction(sum(a * b for a, b in pairs) ** 2, lengths or 1)
    return min(squares.items(), key=lambda item: (-item[1], item[0]))


def classification(files: Files, centroids: bytes) -> bytes:
    parsed = parse_centroids(centroids)
    return table(sorted((nearest(reviews, parsed)[0], name) for name, reviews in movies(files)))


def next_centroids(files: Files, centroids: Centroids | None, clusters: int) -> bytes:
    members = defaultdict(list)
    for line, (name, reviews) in zip(lines(files), movies(files), strict=True):
        index, square = nearest(reviews, centroids) if centroids else (b"%d" % (zlib.crc32(name) % clusters), 0)
        members[index].append((int(math.sqrt(square) * 1e9), line, name, reviews))
    output = b""
    for index, group in sorted(members.items()):
        mean = Fraction(sum(member[0] for member in group), len(group))
        _, _, name, reviews = min(group, key=lambda member: (abs(member[0] - mean), member[1]))
        spelt = b",".join(b"%s_%d" % review for review in reviews)
        output += b"%s %.6f %s %d %s\n" % (index, math.floor(mean) / 1e9, name, len(reviews), spelt)
    return output


def k_means(files: Files, centroids: bytes = b"", clusters: int = 16, iterations: int = 10) -> bytes:
    output = centroids or next_centroids(files, None, clusters)
    for _ in range(iterations):
        old = parse_centroids(output)
        output = next_centroids(files, old, clusters)
        if all(abs(similarity - old[index][0]) < 0.01 for index, (similarity, _) in parse_centroids(output).items()):
            break
    return output


def word_count(files: Files) -> bytes:
    return counted(word for _, text in files for word in text.split())


def inverted_index(files: Files) -> bytes:
    return table(sorted({(word, name) for name, text in files for word in text.split()}))


def term_vector(files: Files, cutoff: int = 10) -> bytes:
    counts: dict[bytes, Counter[bytes]] = defaultdict(Counter)
    for name, text in files:
        counts[name].update(text.split())
    ranked = ((name, pair) for name in sorted(counts) for pair in falling(counts[name]))
    return table((name, b"%s:%d" % pair) for name, pair in ranked if pair[1] >= cutoff)


def sequence_count(files: Files) -> bytes:
    rows = ((name, line.split()) for name, text in files for line in text.split(b"\n"))
    return counted(b"|".join([*words[at : at + 3], name]) for name, words in rows for at in range(len(words) - 2))


def self_join(files: Files) -> bytes:
    lasts = defaultdict(set)
    for line in lines(files):
        prefix, last = line.rsplit(b",", 1)
        lasts[prefix].add(last)
    return table(sorted((key, b"%s,%s" % pair) for key in lasts for pair in combinations(sorted(lasts[key]), 2)))


def adjacency_list(files: Files) -> bytes:
    nodes: dict[bytes, tuple[list[bytes], list[bytes]]] = defaultdict(lambda: ([], []))
    for line in lines(files):
        p, q = (end.strip() for end in line.split(b","))
        nodes[q][0].append(p)
        nodes[p][1].append(q)
    return table(
        (node, b"from{%s}:to{%s}" % tuple(b",".join(sorted(side)) for side in nodes[node])) for node in sorted(nodes)
    )


def ranked_inverted_index(files: Files) -> bytes:
    pairs = (line.rsplit(b"\t", 1) for line in lines(files))
    rows = sorted((key.rsplit(b"|", 1)[0], -int(count), key.rsplit(b"|", 1)[1]) for key, count in pairs)
    return table((words, b"%d|%s" % (-count, document)) for words, count, document in rows)


def tera_sort(files: Files) -> bytes:
    return b"".join(sorted(text[at : at + 100] for _, text in files for at in range(0, len(text), 100)))
