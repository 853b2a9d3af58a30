"""Geometry3K without its choices, in GeoQA's layout."""

from lcbench.suite.geoqa import GeoQA


class Geometry3K(GeoQA):
    file, md5 = "geometry3k_test_prompts.jsonl", "5a89fcd0be5ee054bf12166e5a4963ca"
    archive = "geometry3k.zip"


BENCHMARK = Geometry3K
