"""Any order of steps, by any role, preserves the invariants of the transition table."""

import copy
from typing import get_args

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from yak.supervisor.ledger import formatting, state_machine
from yak.wire.errors import YakError
from yak.wire.models.work_requests import (
    CHANGE_REQUEST_TYPES,
    TERMINAL_REQUEST_STATES,
    RequestRole,
    RequestStep,
    StepName,
    WorkRequest,
)

STEPS_BY_ROLE = {
    "recipient": {"discuss", "propose", "deliver", "decline", "reassign", "escalate"},
    "initiator": {"discuss", "accept", "evaluate", "withdraw", "escalate"},
    "owner": {"discuss", "decide", "reassign", "withdraw"},
}
OPTIONS = st.sampled_from(["A", " a", "B", "C"])
STEPS = st.builds(
    RequestStep,
    name=st.sampled_from(get_args(StepName)),
    text=st.sampled_from(["Because.", ""]),
    passed=st.sampled_from([False, True, None]),
    option=OPTIONS | st.sampled_from(["", *state_machine.RESERVED_CHOICES]),
    options=st.lists(OPTIONS, max_size=3),
    breaking=st.booleans(),
    to=st.sampled_from(["other", "app", ""]),
)


class RequestMachine(RuleBasedStateMachine):
    @initialize(type=st.sampled_from(["change", "task", "capability", "question"]), accept=st.booleans())
    def open_request(self, type, accept):
        command = "true" if accept and type in CHANGE_REQUEST_TYPES else ""
        self.request = WorkRequest(
            id="r-1", initiator="app", to="lib", channel="agent", type=type, title="T", goal="G", accept=command
        )
        self.excluded_options = set()
        self.failed_rounds = 0
        self.is_proposal_accepted = False

    @rule(step=STEPS, role=st.sampled_from(get_args(RequestRole)))
    def submit_step(self, step, role):
        request = self.request
        before = copy.deepcopy(self.request)
        try:
            state_machine.apply_step(request, step, role)
        except YakError:
            assert request == before
            return
        assert step.name in STEPS_BY_ROLE[role]
        assert before.state not in TERMINAL_REQUEST_STATES
        assert request.move == before.move + 1 + bool(request.block and step.name in ("propose", "evaluate")) or (
            step.name == "discuss" and request == before
        )
        if before.block and not request.block:
            assert role == "owner" or step.name == "withdraw"
        if step.name in ("accept", "propose", "reassign"):
            self.is_proposal_accepted = step.name == "accept"
        if step.name == "deliver" and request.type in ("task", "capability"):
            assert self.is_proposal_accepted or request.accept
        if request.state == "closed" and request.type in CHANGE_REQUEST_TYPES:
            assert request.rounds
            assert (step.name, step.passed) == ("evaluate", True) or (step.name, step.option) == ("decide", "accept")
        if step.name == "decide" and step.option not in ("", "continue", "accept", "withdraw"):
            offered = {choice.casefold() for choice in before.block.choices} - set(state_machine.RESERVED_CHOICES)
            self.excluded_options |= offered - {step.option.strip().casefold()}
        if step.name == "reassign" or (step.name == "decide" and before.block.kind == "stalemate"):
            self.failed_rounds = 0
        if step.name == "evaluate" and not step.passed:
            self.failed_rounds += 1
            assert request.state == ("blocked" if self.failed_rounds == 3 else "implementation")

    @precondition(lambda self: self.request.turn)
    @rule(choice=st.integers(0, 3), times=st.integers(1, 6))
    def submit_default_steps(self, choice, times):
        """Check that the role with the turn can always advance the request. This also reaches the late states."""
        request = self.request
        for _ in range(times):
            if not request.turn:
                return
            name = formatting.get_default_step(request)
            move = request.move
            choices = request.block.choices[:-1] if request.block else request.options
            choices = [option for option in choices if option.casefold() not in self.excluded_options] or [""]
            self.submit_step(
                RequestStep(name, "Because.", passed=False, option=choices[choice % len(choices)]), request.turn
            )
            assert request.move > move

    @precondition(lambda self: self.request.turn)
    @rule(options=st.lists(OPTIONS, max_size=3), name=st.sampled_from(["escalate", "propose"]))
    def offer_options(self, options, name):
        self.submit_step(RequestStep(name, "Which?", options=options), "recipient")

    @invariant()
    def check_active_request_has_a_turn(self):
        request = self.request
        assert (request.turn is None) == (request.state in TERMINAL_REQUEST_STATES)
        assert (request.turn == "owner") == (request.state == "blocked") == (request.block is not None)

    @invariant()
    def check_roles_have_only_their_steps(self):
        for role, allowed_steps in STEPS_BY_ROLE.items():
            assert set(state_machine.list_allowed_steps(self.request, role)) <= allowed_steps

    @invariant()
    def check_excluded_options_stay_excluded(self):
        offered = self.request.block.choices if self.request.block else []
        assert not self.excluded_options & {option.casefold() for option in (self.request.chosen, *offered)}


TestRequests = RequestMachine.TestCase
TestRequests.settings = settings(max_examples=150, stateful_step_count=25)
