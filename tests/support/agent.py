"""A client for one agent on a shared host, with the real runtime and a scripted model."""

import itertools

from tests.support.host import build_message

_sequence_numbers = itertools.count()


class AgentClient:
    """Registers an agent on a new repository that contains `files`. `flags` are those of `yakctl add`."""

    def __init__(self, host, model, *flags, files=None):
        self.host = host
        self.model = model
        self.id = f"repo-{next(_sequence_numbers)}"
        self.workspace = host.add_agent(self.id, *flags, files=files)

    def add_script(self, *replies):
        """Return a unique prompt that the model answers with `replies`, starting from the first in every turn."""
        return self.model.add_script(f"job-{next(_sequence_numbers)}-x", *replies)

    def send(self, text, **options):
        """Send `text` and return the resulting task or message. `options` are those of `HostProcess.send`."""
        return self.host.send(self.id, text, **options)

    def run_task(self, *replies, **options):
        """Send a prompt that the model answers with `replies`, and return the task."""
        return self.send(self.add_script(*replies), **options)

    def post_parts(self, parts, headers=None, **fields):
        """Send a message that consists of `parts`, and return the HTTP response without checking its status."""
        body = {"message": build_message("", **fields) | {"parts": parts}}
        return self.host.http.post(f"/agents/{self.id}/message:send", json=body, headers=headers)

    def run_slash_command(self, text):
        """Send the slash command `text` and return the data part of its response."""
        return self.send(text)["parts"][1]["data"]

    def pause_suspended_turns(self):
        """Make a waiting task's turn end, with a command that needs its queue."""
        self.run_slash_command("/checkpoint")

    def get_task(self, task):
        """Fetch the current version of `task`."""
        return self.host.get_task(self.id, task["id"])

    def wait_for_state(self, task, *states):
        """Poll `task` until it is in one of `states`, and return it."""
        return self.host.wait_for_state(self.id, task["id"], *states)

    def cancel_task(self, task):
        """Cancel `task` and return its final version."""
        return self.host.http.post(f"/agents/{self.id}/tasks/{task['id']}:cancel").raise_for_status().json()

    def run_yakctl_json(self, *arguments, **options):
        """Run `yakctl ARGUMENTS --json` in the agent's workspace and return the parsed output."""
        return self.host.run_yakctl_json(*arguments, cwd=self.workspace, **options)


def get_input_request(task):
    """Return the input request (a question or an approval) that the paused `task` waits on."""
    return task["status"]["message"]["parts"][1]["data"]
