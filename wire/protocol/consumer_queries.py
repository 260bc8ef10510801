"""The queries with which a library's task has the supervisor check its consumers. No client can send any of them."""

from yak.wire.protocol.operations import TaggedStruct


class ListConsumers(TaggedStruct):
    """Lists the direct consumers: in `consumer_ids` those to check, and in `consumer_reports` the others."""


class CheckConsumer(TaggedStruct):
    """Checks one consumer against two exports of the library. The result is the only item of `consumer_reports`."""

    agent: str
    before_directory: str
    after_directory: str
    worktree_path: str = ""
    """The worktree that has the change, if the workspace does not."""


class CancelConsumerChecks(TaggedStruct):
    """Stops every `CheckConsumer` of the calling task."""


ConsumerQuery = ListConsumers | CheckConsumer | CancelConsumerChecks
