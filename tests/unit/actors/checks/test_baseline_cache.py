from yak.actors.checks.baselines.cache import TTL_SECONDS, BaselineCache
from yak.actors.checks.runs.results import CheckResult


def test_cache_returns_only_unexpired_passes(tmp_path):
    file = tmp_path / "baselines"
    passed = CheckResult("a", "passed")
    file.write_text("[{")
    for result in passed, CheckResult("b", "passed"), CheckResult("b", "failed"):
        BaselineCache(file, lambda: 0).put("tree", [result])
    cache = BaselineCache(file, lambda: 1)
    assert [cache.get("tree", ["a", "b"]), cache.get("other", ["a"])] == [{"a": passed}, {}]
    assert BaselineCache(file, lambda: TTL_SECONDS).get("tree", ["a"]) == {}
