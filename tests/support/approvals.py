"""Scripts a task that needs several approvals in a row under the `ask` policy."""

from tests.support.model_server import TextReply, call_shell


def script_commands(agent, *names):
    """Return a prompt whose task runs `touch NAME` for each name, in order."""

    def create_next_file(_request):
        missing_names = [name for name in names if not (agent.workspace / name).exists()]
        return call_shell(f"touch {missing_names[0]}") if missing_names else TextReply("Done.")

    return agent.add_script(create_next_file)
