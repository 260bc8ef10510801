from types import SimpleNamespace

from yak.actors.backends.copilot.event_filter import DuplicateEventFilter


def test_repeated_event_is_dropped_in_its_turn_and_the_next():
    event_filter = DuplicateEventFilter()
    delivered_ids = []
    for event_ids in ([1, 2, 1, 3, 2], [3, 4, 1, 4]):
        handle_event = event_filter.wrap_handler(lambda event: delivered_ids.append(event.id))
        for event_id in event_ids:
            handle_event(SimpleNamespace(id=event_id))
    assert delivered_ids == [1, 2, 3, 4]
