"""Builds a search index over a text, saves it as JSON and queries it. Usage: search.py TEXT"""

import json
import re
import sys
from collections import Counter, defaultdict
from itertools import pairwise

Index = dict[str, list[int]]


def build(lines: list[str]) -> Index:
    index: Index = defaultdict(list)
    for number, line in enumerate(lines):
        for first, second in pairwise(re.findall(r"[a-z]+", line)):
            index[f"{first} {second[:2]}"].append(number)
    return index


def related(index: Index, lines: list[str], key: str) -> list[tuple[str, int]]:
    words = Counter(word for number in index[key] for word in lines[number].split())
    return words.most_common(2)


def main() -> None:
    with open(sys.argv[1], encoding="ascii") as text:
        lines = text.readlines()
    index: Index = json.loads(json.dumps(build(lines)))
    for key in sorted(index, key=lambda key: (-len(index[key]), key))[:400]:
        print(key, related(index, lines, key))


if __name__ == "__main__":
    main()
