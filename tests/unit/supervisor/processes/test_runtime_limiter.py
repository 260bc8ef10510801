from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from yak.supervisor.processes.runtime_limiter import RuntimeLimiter
from yak.wire.protocol.frames import EvictRuntime, GrantRuntime, PauseSuspendedTurns


class RuntimeLimiterMachine(RuleBasedStateMachine):
    """Five actors share two runtimes. Evictions take time, and actors may exit at any moment."""

    agents = st.sampled_from("abcde")

    def __init__(self):
        super().__init__()
        self.limiter = RuntimeLimiter(2)
        self.alive = set()
        self.busy = set()
        self.queued = set()
        self.evicting = set()

    def apply_commands(self, commands):
        for agent, command in commands:
            assert agent not in self.busy | self.evicting
            if isinstance(command, GrantRuntime):
                self.queued.remove(agent)
                self.busy.add(agent)
                self.alive.add(agent)
            else:
                self.evicting.add(agent)

    @rule(agent=agents)
    def request_slot(self, agent):
        if agent not in self.busy | self.queued:
            self.queued.add(agent)
            self.apply_commands(self.limiter.request_slot(agent))

    @rule(agent=agents)
    def reserve_slot_at_launch(self, agent):
        if agent not in self.alive | self.queued:
            expected = len(self.alive) < 2 and not self.queued
            assert self.limiter.try_reserve_slot(agent) == expected
            if expected:
                self.busy.add(agent)
                self.alive.add(agent)

    @precondition(lambda self: self.busy)
    @rule(data=st.data())
    def finish_turn(self, data):
        self.busy.remove(agent := data.draw(st.sampled_from(sorted(self.busy))))
        self.apply_commands(self.limiter.mark_idle(agent))

    @precondition(lambda self: self.evicting)
    @rule(data=st.data())
    def end_runtime(self, data):
        self.evicting.remove(agent := data.draw(st.sampled_from(sorted(self.evicting))))
        self.alive.remove(agent)
        self.apply_commands(self.limiter.release_slot(agent))

    @rule(agent=agents)
    def exit_actor(self, agent):
        for group in (self.alive, self.busy, self.queued, self.evicting):
            group.discard(agent)
        self.apply_commands(self.limiter.remove_agent(agent))

    @invariant()
    def check_limit_and_progress(self):
        assert len(self.alive) == len(self.limiter) <= 2
        assert not self.queued or self.evicting or len(self.busy) == 2


TestRuntimes = RuntimeLimiterMachine.TestCase


def test_least_recently_used_runtime_is_evicted():
    limiter = RuntimeLimiter(2)
    for agent in "aba":
        limiter.request_slot(agent)
        limiter.mark_idle(agent)
    assert [agent for agent, _ in limiter.request_slot("c")] == ["b"]


def test_suspended_agent_is_paused_only_if_no_runtime_is_idle():
    limiter = RuntimeLimiter(3)
    for agent in "abc":
        limiter.request_slot(agent)
    assert limiter.set_suspended("a", is_suspended=True) + limiter.set_suspended("b", is_suspended=True) == []
    limiter.mark_idle("c")
    assert limiter.request_slot("d") == [("c", EvictRuntime())]
    assert limiter.request_slot("e") == [("a", PauseSuspendedTurns())]
    assert limiter.set_suspended("a", is_suspended=False) == [("b", PauseSuspendedTurns())]  # an answer came first
    assert limiter.mark_idle("b") == [("b", EvictRuntime())]
