from hypothesis import given
from hypothesis import strategies as st

from yak.supervisor.processes import restart_policy


@given(st.lists(st.floats(0, 40), max_size=30))
def test_restart_is_refused_exactly_above_the_limit(gaps):
    policy = restart_policy.RestartPolicy()
    now = 0
    restart_times = []
    for gap in gaps:
        now += gap
        recent = sum(now - earlier < 60 for earlier in restart_times)
        delay = policy.record_crash(now)
        assert (delay is None) == (recent >= 5)
        if delay is not None:
            assert 0.005 * 2**recent <= delay <= 0.015 * 2**recent
            restart_times.append(now)
