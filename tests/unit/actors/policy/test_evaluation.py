"""Commands here are evaluated as text, and never run."""

import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from yak.actors.policy.actions import FetchAction, ReadAction, ShellAction, ToolAction, WriteAction
from yak.actors.policy.evaluation import PolicyDecision, evaluate_actions, is_read_only_command
from yak.actors.redaction.credentials import is_credential

ALLOW, ASK, REFUSE = PolicyDecision


def parse_commands(text):
    return [entry.strip().replace("⏎", "\n") for line in text.strip().splitlines() for entry in line.split(" ¦ ")]


READ_ONLY_COMMANDS = parse_commands(r"""
    ls ¦ git log ¦ grep x f | head ¦ git diff HEAD~1 -- src ¦ ls > /dev/null 2>&1 ¦ sed -n '/a/,/b/p' f
    grep -r "/api/" . ¦ grep -rn /tmp src ¦ echo "$HOME" ¦ for f in src/*.py; do wc -l "$f"; done ¦ git branch -a
    cd src && cat ../f ¦ find . -name '*.py' -not -path './.git/*' | xargs grep -n x ¦ git -C src status
    awk -F/ '{print $1}' f ¦ sed 's/a/b/g' f | sort | uniq -c ¦ git stash list ¦ ls -la .env ¦ cat .env.example
    bash -c 'ls src' ¦ [ -f f ] && cat f ¦ git log --format='%h %s' @{u}.. ¦ rg -n process.env src ¦ command -v curl
    find src -exec cat {} \; ¦ git -c color.ui=false --no-pager diff ¦ echo sudo rm -rf / ¦ git config user.name
    git reflog -n 5 ¦ git reflog main ¦ npm ls -g
""")
ORDINARY_COMMANDS = parse_commands(r"""
    ./gradlew publishToMavenLocal ¦ docker run -p 80:80 -v ./src:/src node:22 ¦ npx cross-env CI=1 jest ¦ dart pub get
    cd sub && npm test 2>&1 | tail -20 ¦ python -m pytest -q ¦ /usr/bin/env python x.py ¦ rm f ¦ sed -i s/a/b/ f
    sort -o f f ¦ git branch x ¦ echo a > f ¦ cat > f <<'E'⏎$(sudo x) `curl`⏎E ¦ python3 - <<E⏎print("/etc")⏎E
    mkdir b && cd b && cmake .. ¦ git add -A && git commit -m "fix .env" ¦ git checkout -b x ¦ git reset HEAD f
    git restore --staged f ¦ uv run pytest -k "a or b" ¦ CI=1 npx vite build --base /api/v1 ¦ ./ls ¦ PATH=. ls
    sed -n 'w out' f ¦ sed -e p -e'w x' f ¦ awk '{print > "x"}' f ¦ uniq f g ¦ git diff --output=x ¦ ls | xargs sort
    python - <<'E' 2>&1 | tail -5⏎print(1)⏎E ¦ npm test -- -t publish ¦ ${PYTHON:-python3} x.py ¦ sh -c "ls $X"
    git checkout release/1.x ¦ cargo test publish ¦ cargo +nightly test yank ¦ npm install publish
    .venv/bin/pip install -U x ¦ npm test -- -g add ¦ uv pip install x ¦ go get x
    git stash ¦ git tag v1 ¦ echo $(touch f) ¦ source .venv/bin/activate ¦ npm publish --dry-run ¦ go test ./...
    git commit -m "$(cat <<'E'⏎Fix it⏎E⏎)" ¦ export PATH="$HOME/bin:$PATH"; make ¦ cat <<E⏎  $(touch f)⏎E
""")
COMMANDS_BY_REASON = {
    "outside": r"""
        docker run -v /:/host x
        cat ../x ¦ cat ~/x ¦ cat "$HOME/x" ¦ cat ${HOME}/x ¦ cat out/x ¦ cat o*/x ¦ cd .. ¦ cd ¦ ls > ../x ¦ cat <../x
        git -C .. status ¦ (cd src); cat ../x ¦ cd nowhere; cat ../x ¦ d=..; ls $d ¦ cat {f,../x} ¦ make -C../x
        cd src | cat ../x ¦ cat ${X:-$HOME}/x ¦ cat "${HOME%/}/x" ¦ ls $(git rev-parse --show-toplevel)/..
        for d in src ..; do ls $d; done ¦ grep x /etc/hosts ¦ ../run.sh ¦ env -C .. ls ¦ cat $(pwd)/../x""",
    "credential": "cat .env ¦ cat .e* ¦ cat .ENV ¦ cat alias ¦ git show HEAD:.env ¦ cat .e''nv ¦ grep -- -x .env",
    ".git": "cat .git/config ¦ echo x > .GIT/hooks/pre-commit",
    "programs": """echo x > .mcp.json ¦ cp f .github/hooks/a.json ¦ git -c alias.x=y x ¦ git -c core.pager=x log
        cp f .claude/settings.json ¦ cp f .claude/hooks/a.sh ¦ cp f .claude-plugin/a.json ¦ cp f .codex/a.toml""",
    "discard": r"""
        git merge --abort ¦ git cherry-pick --skip ¦ git mv -f a b ¦ git notes remove ¦ git reset HEAD^ --
        git reflog expire --all ¦ npx cross-env A=1 git push ¦ dotenv -- git push ¦ direnv exec . git push
        git push ¦ git -C src push ¦ git reset --hard ¦ git reset HEAD~1 ¦ git checkout . ¦ git checkout -- f
        git restore f ¦ git clean -fd ¦ git commit --amend ¦ git rebase main ¦ git stash drop ¦ git branch -D x
        git checkout gone.py ¦ git config a.b c ¦ git >/dev/null push ¦ "git" pu\sh""",
    "publishes": r"""
        npm publish ¦ uv publish ¦ python -mtwine upload x ¦ cargo +nightly publish ¦ docker push x
        npm --prefix test publish ¦ npm pub ¦ ./gradlew :lib:publishToSonatype
        mvn deploy:deploy ¦ goreleaser release""",
    "installs": r"""
        npm install -g x ¦ npm -g i x ¦ npm i --location=global x ¦ pnpm add --global x ¦ yarn global add x ¦ npm link
        pip install --user x ¦ python3 -m pip install --user x ¦ uv pip install --system x ¦ uv tool install x
        pipx install x ¦ cargo +nightly install x ¦ go install x@latest ¦ dotnet tool install -g x""",
    "another user": "sudo ls ¦ SUDO ls ¦ /usr/bin/sudo ls ¦ echo `sudo ls` ¦ cat <<E⏎`sudo ls`⏎E ¦ f() { sudo ls; }",
    "recursively": r"""
        find . -type f | xargs rm ¦ find . -exec /bin/rm {} + ¦ ionice -c 3 rm -r x ¦ npx del-cli x
        rm -rf x ¦ rm x -R ¦ rm --rec x ¦ find . -delete ¦ find . -exec rm {} + ¦ ls | xargs -n 1 rm -r
        bash -lc 'rm -r x' ¦ eval "rm -r x" ¦ env A=1 timeout 5 rm -r x ¦ bash <<E⏎rm -r x⏎E ¦ npx rimraf x
        cat <<E && rm -r x⏎a⏎E ¦ c="rm -r"; $c x ¦ env -S 'rm -r x' ¦ time (rm -r x)""",
    "network": "curl x ¦ diff <(wget x) f ¦ git fetch ssh:x ¦ echo ${a:-`curl x`} ¦ ls; ssh x",
    "host": "yakctl list ¦ yakd ¦ uv run --with x yakctl list ¦ python -m yak.cli.yakctl ¦ uvx yakd@latest",
    "parsed": r"""
        echo "a ¦ $X a ¦ eval "ls $X" ¦ $(echo ls) ¦ cat f | sh ¦ ls⏎\rm -r x ¦ r\⏎m -r x ¦ echo `ls` `sudo x`""",
}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    root = tmp_path_factory.mktemp("policy")
    directory = root / "repo"
    for name in ("f", "src/a.py", "sub/b", ".env", ".git/config", "../outside/x"):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    (directory / "out").symlink_to(root / "outside")
    (directory / "alias").symlink_to(".env")
    return directory


def get_decisions(action, directory):
    return [
        evaluate_actions([action], policy, directory).decision for policy in ("guarded", "read-only", "ask", "open")
    ]


@pytest.mark.parametrize("command", READ_ONLY_COMMANDS)
def test_evaluate_read_only_command_is_allowed_under_read_only(directory, command):
    assert is_read_only_command(command)
    assert get_decisions(ShellAction(command), directory) == [ALLOW, ALLOW, ASK, ALLOW]


@pytest.mark.parametrize("command", ORDINARY_COMMANDS)
def test_evaluate_ordinary_command_is_allowed_unless_read_only(directory, command):
    assert not is_read_only_command(command)
    assert get_decisions(ShellAction(command), directory) == [ALLOW, REFUSE, ASK, ALLOW]


@pytest.mark.parametrize(
    ("cause", "command"),
    [(cause, command) for cause, text in COMMANDS_BY_REASON.items() for command in parse_commands(text)],
)
def test_evaluate_risky_command_asks_with_reason(directory, cause, command):
    assert get_decisions(ShellAction(command), directory) == [ASK, REFUSE, ASK, ALLOW]
    assert cause in evaluate_actions([ShellAction(command)], "guarded", directory).reason


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        *((ReadAction(path), [ALLOW] * 3) for path in ("f", ".mcp.json", ".gitignore")),
        *((ReadAction(path), [ASK, REFUSE, ASK]) for path in ("out/x", "alias", ".git/HEAD", "../repo2", "a\0")),
        (WriteAction("new/f", ""), [ALLOW, REFUSE, ASK]),
        *((WriteAction(path, ""), [ASK, REFUSE, ASK]) for path in ("out/new", ".env.local", ".MCP.json")),
        (FetchAction("http://127.0.0.1/"), [ASK, REFUSE, ASK]),
        (ToolAction("search", "{}", read_only=True), [ALLOW, ALLOW, ASK]),
        (ToolAction("send", "{}"), [ASK, REFUSE, ASK]),
    ],
)
def test_evaluate_other_action_follows_policy(directory, action, expected):
    assert get_decisions(action, directory) == [*expected, ALLOW]


def test_is_credential_matches_by_file_name():
    secret = ".env a/.ENV.local prod.env .npmrc .netrc .aws/credentials id_rsa tls/server.key secrets.yaml"
    plain = ".env.example credentials.py token.ts id_rsa.pub src/env.py credentials/api.go .env/lib/a.txt"
    assert [name for name in f"{secret} {plain}".split() if is_credential(name)] == secret.split()


@pytest.mark.parametrize(
    "command",
    [
        "ls " + "s*/../" * 30,
        "ls " * 100_000,
        "$(" * 2000 + "ls" + ")" * 2000,
        "env " * 2000,
        "ls " + "{a,b}" * 50,
        "a=x;" + "a=$a$a;" * 50,
        "echo {\U000fffff",
        "echo {1..\U000fffff}",
    ],
    ids=["globs", "long", "nested", "wrapped", "braces", "doubling", "range start", "range end"],
)
def test_evaluate_command_past_parser_limit_asks(directory, command):
    assert evaluate_actions([ShellAction(command)], "guarded", directory).decision is ASK


WORDS = sorted(
    {
        word
        for command in READ_ONLY_COMMANDS + ORDINARY_COMMANDS + list(COMMANDS_BY_REASON.values())
        for word in command.split()
    }
)


@settings(max_examples=200)
@given(st.lists(st.sampled_from([*WORDS, "\n", "\0", "\ud800"]) | st.text(max_size=5), max_size=8).map(" ".join))
def test_evaluate_arbitrary_text_never_raises(directory, text):
    for action in (ShellAction(text), ReadAction(text), WriteAction(text, "")):
        guarded, read_only, _, _ = get_decisions(action, directory)
        assert read_only is REFUSE or read_only is guarded is ALLOW


def test_shell_parser_is_not_imported_with_credentials():
    code = "import sys, yak.actors.redaction.credentials; sys.exit('tree_sitter' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "command",
    [f"sed 's{'/' * 150_000}' f", f"python -c 'open({'h' * 150_000})'", "python -c '\"" + '\\"' * 75_000 + "'"],
    ids=["slashes", "identifier", "escaped_quotes"],
)
def test_long_repetition_is_evaluated_without_backtracking(tmp_path, command):
    """With a pattern that backtracks, each of these takes minutes."""
    assert evaluate_actions([ShellAction(command)], "guarded", tmp_path).decision is ALLOW
