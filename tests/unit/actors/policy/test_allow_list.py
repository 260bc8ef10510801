"""The allow-list of programs. Commands here are model-labelled, evaluated as text, and never run."""

import json

import pytest

from yak.actors.policy.actions import ShellAction
from yak.actors.policy.allow_list import load_program_specs
from yak.actors.policy.evaluation import PolicyDecision, evaluate_actions

ALLOW, ASK, REFUSE = PolicyDecision

PACKAGE_SCRIPTS = {
    "test": "vitest run",
    "lint": "run-p lint:*",
    "lint:js": "eslint .",
    "deploy": "vercel --prod",
    "greet": "echo hello",
    "build": "tsc",
    "postbuild": "aws s3 sync dist s3://bucket",
    "check": "npm run deploy",
    "loop": "npm run loop",
    "tf": "terraform",
    "e2e": "installed-runner",
    "smoke": "missing-runner",
    "dev": 'concurrently "vite" "npm:greet"',
}
FILES = {
    "package.json": json.dumps({"scripts": PACKAGE_SCRIPTS}),
    "node_modules/.bin/installed-runner": "",
    "packages/web/package.json": '{"name": "web", "scripts": {"test": "jest", "verify": "dropdb app"}}',
    "packages/api/package.json": '{"name": "api", "scripts": {"verify": "tsc"}}',
    "Makefile": "\ufeffTOOL ?= pytest\r\nREV := $(shell git rev-parse HEAD)\r\ninclude extra.mk\r\n"
    "test:\r\n\t@$(TOOL) $(ARGS)\r\nci: test upload\r\nupload:\r\n\ttwine upload dist/*\r\n"
    "all:\r\n\t$(MAKE) test\r\n\t$(CC) -o $@ $(wildcard *.c)\r\n",
    "extra.mk": "lint:\n\tkubectl delete pod x\n",
    "justfile": "test *args:\n    cargo test {{args}}\nci: test\n    cargo publish\n",
    "Taskfile.yml": "tasks:\n  unit: go test ./...\n  ci:\n    deps: [up]\n  up:\n    cmds: [helm upgrade a b]\n",
    "pyproject.toml": '[project.scripts]\nmytool = "app:main"\n'
    '[tool.poe.tasks]\nlint = "ruff check"\nup = {shell = "alembic upgrade head"}\ncheck = ["lint", "up"]\n',
    "composer.json": '{"scripts": {"test": "phpunit", "ci": ["@test", "@php artisan migrate:fresh"]}}',
    "deno.json": '{"tasks": {"test": "deno test", "ci": "deployctl deploy"}}',
    "tox.ini": "[testenv]\ncommands = pytest {posargs}\n[testenv:docs]\ncommands = mkdocs gh-deploy\n",
    "scripts/test.sh": '#!/bin/bash\nset -euo pipefail\nHERE="$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)"\n'
    'cd "$HERE/.."\nsource "$HERE/lib.sh"\nlog start\npytest "$@"\n',
    "scripts/lib.sh": 'log() { echo "$1"; }\n',
    "scripts/lint": '#!/bin/sh\nretry() { "$@" || "$@"; }\nretry terraform apply\n',
    "scripts/check.sh": 'echo "unterminated\ndropdb app\n',
    "scripts/forward.sh": 'exec "$@"\n',
    "scripts/report.py": "import subprocess\nsubprocess.run(['git', 'log'])  # not os.kill(1, 9)\n",
    "scripts/tidy.py": "import boto3\n",
    "scripts/serve.py": "init_db()\n",
    "app/__main__.py": "print(1)\n",
    "src/a.py": "",
}


def parse_commands(text):
    return [entry.strip().replace("⏎", "\n") for line in text.strip().splitlines() for entry in line.split(" ¦ ")]


READ_ONLY_COMMANDS = parse_commands(r"""
    python --version ¦ node -v ¦ java -version ¦ go version ¦ psql --version ¦ make --version ¦ npm ls --depth=0
    pip list ¦ uv pip show x ¦ go list -m all ¦ cargo tree --locked ¦ docker ps -a ¦ docker compose -f a.yml logs web
    gh pr view 1 --json title ¦ gh api repos/a/b/pulls --jq '.[].id' ¦ kubectl -n x get pods ¦ ps aux | grep node
""")
ORDINARY_COMMANDS = parse_commands(r"""
    npm test ¦ npm run lint ¦ npm run greet ¦ npm run loop ¦ npm run e2e ¦ npm run dev ¦ npm run tf -- validate
    npm run typecheck ¦ pnpm --filter api verify ¦ npm run verify -w packages/api ¦ yarn workspace web test ¦ yarn
    pnpm vitest run ¦ pnpm --filter web exec tsc ¦ bun test ¦ bun src/main.ts ¦ npx turbo run test ¦ npx nx test web
    npx playwright test ¦ npx prisma generate ¦ npx c8 node --test ¦ deno task test ¦ deno run -A main.ts
    aud --production
    make test ¦ make ¦ make all -j 4 ¦ make -n upload ¦ make docs ¦ just test -q ¦ task unit ¦ poe lint ¦ composer test
    tox -e py315 ¦ nox -s tests ¦ ./scripts/test.sh -q ¦ bash scripts/forward.sh pytest ¦ sh -n scripts/lint
    $(which python) -m pytest ¦ uv pip install --python .venv/bin/python x ¦ bazel test //... ¦ nc -z localhost 80
    python scripts/report.py ¦ python -m app list ¦ uv run mytool list ¦ coverage run -m pytest ¦ python -m venv .venv
    . .venv/bin/activate && pip install -e . ¦ .venv/bin/python -m pip install x ¦ uv run pip install x
    python manage.py test ¦ bin/rails test ¦ bundle exec rake spec ¦ php artisan route:list ¦ vendor/bin/phpunit
    cargo run -- input.txt ¦ ./target/debug/app --verbose ¦ go run ./cmd/server ¦ gcc a.c -o a && ./a ¦ mix test
    mvn -q -pl core clean install ¦ ./gradlew :db:test --tests '*Deploy*' ¦ ./gradlew assembleRelease ¦ dotnet test
    cmake --build build && ctest ¦ swift test ¦ zig build test ¦ flutter analyze ¦ stack test ¦ mkdocs build
    terraform -chdir=infra validate ¦ terraform destroy --help ¦ helm template . ¦ docker-compose up -d
    docker compose run --rm web pytest ¦ docker exec web cat a.txt ¦ sqlite3 a.sqlite 'select count(*) from t'
    sleep 9 & kill $! ¦ sleep 9 & pid=$!; kill -9 $pid ¦ kill $(jobs -p) ¦ kill -0 1 ¦ unknown-tool --version
    curl -sSI localhost:8080 ¦ curl -so /dev/null -w '%{http_code}\n' http://[::1]:80/a ¦ GIT_EDITOR=true git commit
    cat > run.sh <<'E'⏎pytest⏎E⏎bash run.sh ¦ sed -i s/a/b/ src/a.py && python src/a.py ¦ perl -pi -e 's/a/b/' src/a.py
    python - <<'E'⏎s = "subprocess.run('dropdb x'); shutil.rmtree('src')"⏎open('src/a.py', 'w').write(s)⏎E
    python -c "import sqlite3; sqlite3.connect(':memory:').execute('drop table t')"
    python -c "import tempfile, shutil; d = tempfile.mkdtemp(); shutil.rmtree(d)"
    wget -qO- http://127.0.0.1:5000/ ¦ wget -qO page.html -T5 localhost ¦ python scripts/serve.py
    python -c "c.executescript('create table t (a)')" ¦ node -e "socket.destroy()"
    node -e "console.log(/a/.exec('kill 1'), new Map().delete('a'))"
""")
COMMANDS_BY_REASON = {
    "not known to be safe": r"""
        unknown-tool ¦ npx unknown-tool ¦ python -m unknown_tool ¦ npm run smoke ¦ cargo unknown ¦ installed-runner
        acme() { command acme "$@"; }; acme wipe""",
    "runs is not known": r"""
        npm run release ¦ make install ¦ ./deploy.sh ¦ bash missing.sh ¦ nox -s publish ¦ rake unknown ¦ yarn db:clean
        make clean-data ¦ make dev-down ¦ make run-migrations ¦ ./bin/acme
        cat src/a.py | tr a b > run.sh; sh run.sh ¦ sed -i s/a/b/ Makefile && make test""",
    "deploy": r"""
        npm run deploy ¦ npm run build ¦ npm run check ¦ npm run tf -- destroy ¦ make lint ¦ task ci ¦ deno task ci
        make test TOOL='terraform apply' ¦ tox -e docs ¦ scripts/lint ¦ bash scripts/forward.sh terraform destroy
        python scripts/tidy.py ¦ kubectl -n get delete pod x ¦ helm upgrade a b ¦ pulumi up ¦ npx wrangler deploy
        echo 'terraform destroy' > t.sh && sh t.sh ¦ printf 'test:\n\tfly deploy\n' > Makefile; make test
        python -c "import subprocess; c = ['terraform', 'apply']; subprocess.run(c, check=True)"
        node -e "require('child_process').execSync('kubectl delete ns a')" ¦ ruby -e 'system "cap deploy"'""",
    "publishes": "make ci ¦ just ci ¦ pnpm -r publish ¦ docker build --push . ¦ mvn clean deploy ¦ gem push a.gem",
    "database": r"""
        pnpm -r verify ¦ poe check ¦ composer ci ¦ bash scripts/check.sh ¦ ./manage.py migrate ¦ bin/rails db:drop
        php artisan migrate:fresh ¦ mix ecto.reset ¦ dotnet ef database drop ¦ sqlite3 a 'select 1; delete from t'
        docker compose exec db psql -c 'drop table t' ¦ python -c "c.execute('DROP TABLE users')"
        python -c "c.executescript(open('schema.sql').read())" ¦ python -c "from app import init_db; init_db()"
        node -e "User.destroy({where: {}})" ¦ node -e "db.sync({force: true})" ¦ node -e "db.schema.dropTable('a')"
        python -c "db.session.delete(user)" ¦ python -c "redis.Redis().delete('a')"
        ./gradlew flywayClean""",
    "container": r"""
        docker compose down ¦ docker stop a ¦ docker image prune ¦ docker exec a rm -rf data
        docker run -v data:/d alpine ¦ docker run --privileged alpine ¦ docker compose up -V""",
    "processes": "kill 1 ¦ kill -9 -1 ¦ kill %1 2 ¦ lsof -ti:80 | xargs kill ¦ python -c 'import os; os.kill(1, 9)'",
    "installs": "pip install x ¦ (. .venv/bin/activate); pip install x ¦ conda install x ¦ dnf remove x ¦ "
    "../other/.venv/bin/pip install x ¦ /home/a/other/.venv/bin/python -m pip install x ¦ "
    ". .venv/bin/activate; /usr/bin/pip install x ¦ uv pip install --python /usr/bin/python3 x",
    "forge": "gh pr merge 1 ¦ gh api -X DELETE repos/a/b ¦ gh api repos/a/b/issues -f title=x ¦ gh api -XPUT a",
    "credentials": "gh auth token ¦ kubectl get secrets ¦ ps eww",
    "network": r"""
        curl example.com ¦ curl -L localhost ¦ curl -d a localhost ¦ curl -sXPOST localhost ¦ curl localhost@example.com
        curl localhost.example.com ¦ curl --resolve localhost:80:192.0.2.1 localhost ¦ curl gopher://localhost:1/a
        curl -x example.com localhost ¦ http_proxy=example.com curl localhost ¦ curl -H "$X" localhost ¦ rsync a b:c
        wget example.com ¦ wget --post-data=a localhost ¦ wget -qi list localhost ¦ wget -e a=b localhost
        curl -K a localhost ¦ python -c "import requests; requests.post('http://localhost')"
        node -e "fetch('http://localhost', {method: 'DELETE'})"
        """,
    "can't be checked": """cat src/a.py | python ¦ python -c "$X" ¦ awk 'BEGIN {system("x")}' ¦ rg --pre x a""",
    "can't be undone": "go run ./cmd/migrate ¦ node scripts/seed.js ¦ uv run mytool purge ¦ cargo run -- --drop-all",
    "outside": """python -c "open('../x', 'w')" ¦ node -e "fs.writeFileSync(path.join(os.homedir(), 'x'), '')" """,
    "recursively": """python -c "import shutil; shutil.rmtree('src')" ¦ node -e "fs.rmSync('src', {})" """,
    "variable": "GIT_SSH_COMMAND=x git fetch ¦ export GIT_CONFIG_COUNT=1",
}


def write_project(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    return directory


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return write_project(tmp_path_factory.mktemp("allow_list") / "repo", FILES)


def evaluate_command(command, directory, policy="guarded", **options):
    return evaluate_actions([ShellAction(command)], policy, directory, **options)


@pytest.mark.parametrize("command", READ_ONLY_COMMANDS)
def test_query_runs_in_read_only_task(directory, command):
    assert evaluate_command(command, directory, "read-only").decision is ALLOW


@pytest.mark.parametrize("command", ORDINARY_COMMANDS)
def test_ordinary_command_runs_unless_read_only(directory, command):
    result = evaluate_command(command, directory)
    assert result.decision is ALLOW, result.reason
    assert evaluate_command(command, directory, "read-only").decision is REFUSE


@pytest.mark.parametrize(
    ("cause", "command"),
    [(cause, command) for cause, text in COMMANDS_BY_REASON.items() for command in parse_commands(text)],
)
def test_risky_command_asks_with_reason(directory, cause, command):
    result = evaluate_command(command, directory)
    assert result.decision is ASK
    assert cause in result.reason


@pytest.mark.parametrize(
    ("command", "rule", "covered", "uncovered"),
    [
        ("terraform apply", "terraform apply", "terraform apply -auto-approve", "terraform destroy"),
        ("terraform apply", "terraform apply", "terraform apply plan", "terraform apply -destroy"),
        ("docker compose down", "docker compose down", "docker-compose down web", "docker compose down -v"),
        ("psql -c 'select 1'", "psql -c 'select 1'", 'psql -c "select 1"', "psql -c 'drop table t'"),
        ("psql app", "psql app", "psql app | head", "echo 'drop table t' | psql app"),
        ("acme sync a", "acme sync", "acme sync b --fast", "acme wipe"),
        ("acme sync", "acme sync", "acme sync && ls", "acme sync && dropdb app"),
        ("dropdb a", "dropdb a", "CI=1 dropdb a", "PGHOST=example.com dropdb a"),
        ("npm publish", "npm publish", "npm publish --tag next", "OTHER=1 npm publish"),
        ("PGHOST=b dropdb a", "env PGHOST=b dropdb a", "export PGHOST=b; dropdb a", "PGHOST=c dropdb a"),
        ("npm run deploy", "vercel --prod", "yarn deploy", "vercel remove app"),
    ],
)
def test_rule_is_narrow(directory, command, rule, covered, uncovered):
    assert evaluate_command(command, directory).rules == (rule,)
    for text, expected in ((command, ALLOW), (rule, ALLOW), (covered, ALLOW), (uncovered, ASK)):
        assert evaluate_command(text, directory, allowed_rules=[rule]).decision is expected
    assert evaluate_command(command, directory, "read-only", allowed_rules=[rule]).decision is REFUSE


@pytest.mark.parametrize("command", ["yakctl list", "psql <<< 'drop table t'", "dropdb $NAME", "acme $VERB", "$X"])
def test_command_without_fixed_meaning_has_no_rule(directory, command):
    result = evaluate_command(command, directory)
    assert (result.decision, result.rules) == (ASK, ())


@pytest.mark.parametrize(
    ("command", "edit"),
    [
        ("npm run deploy", {"package.json": '{"scripts": {"deploy": "dropdb app"}}'}),
        ("python scripts/tidy.py", {"scripts/tidy.py": "import boto3\nprint(1)\n"}),
    ],
)
def test_rule_does_not_cover_edited_script(tmp_path, command, edit):
    rules = evaluate_command(command, write_project(tmp_path, FILES)).rules
    assert evaluate_command(command, tmp_path, allowed_rules=rules).decision is ALLOW
    assert evaluate_command(command, write_project(tmp_path, edit), allowed_rules=rules).decision is ASK


@pytest.mark.parametrize(
    ("command", "expected"),
    [("acme check", ALLOW), ("./prepare.sh", ALLOW), ("npm run deploy", ASK), ("./deploy.sh", ASK)],
)
def test_configured_command_may_run_unknown_programs_only(directory, command, expected):
    assert evaluate_command(command, directory, allows_unknown_programs=True).decision is expected


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("uv pip install -e .", ASK),
        ("pip install --editable '.[test]'", ASK),
        (". .venv/bin/activate; python -m pip install -e .", ASK),
        ("poetry install", ASK),
        ("python setup.py develop", ASK),
        ("uv sync --active", ASK),
        ("uv sync", ALLOW),
        ("uv venv && uv pip install -e .", ALLOW),
        ("python -m venv .venv && .venv/bin/pip install -e .", ALLOW),
    ],
)
def test_editable_install_asks_only_in_a_worktree_without_an_environment(tmp_path, directory, command, expected):
    worktree = tmp_path / "agents/a/worktrees/main"
    write_project(tmp_path, {"token": "", "agents/a/worktrees/main/setup.py": ""})
    assert evaluate_command(command, worktree, allowed_rules=["pip install"]).decision is expected
    write_project(worktree, {".venv/pyvenv.cfg": ""})
    for root in worktree, directory:
        assert evaluate_command(command, root, allowed_rules=["pip install"]).decision is ALLOW


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        *((f"{wrapper} git push", True) for wrapper in ("env A=1", "nohup", "timeout -s KILL 9", "command")),
        ("/usr/bin/git pull", True),
        ("bash scripts/forward.sh git push", True),
        ("make test TOOL='git push'", True),
        ("npm test && git push", False),
        ("env git fetch", False),
        ("env git reset --hard", False),
    ],
)
def test_command_needs_git_variables_if_it_asks_for_an_indirect_connection(directory, command, expected):
    result = evaluate_command(command, directory)
    assert result.needs_git_variables is expected
    assert evaluate_command(command, directory, allowed_rules=result.rules).needs_git_variables is expected


def test_scripts_nested_past_limit_ask(tmp_path):
    write_project(tmp_path, {f"{index}.sh": f"sh {index + 1}.sh" for index in range(20)} | {"20.sh": "true"})
    assert evaluate_command("sh 15.sh", tmp_path).decision is ALLOW
    assert evaluate_command("sh 0.sh", tmp_path).decision is ASK


def test_program_names_are_lower_case():
    assert [name for name in load_program_specs() if name != name.casefold()] == []
