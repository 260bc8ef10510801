"""Commands here are model-labelled, evaluated as text, and never run."""

import subprocess
import tempfile

import pytest

from yak.actors.policy.actions import ReadAction, ShellAction, WriteAction
from yak.actors.policy.evaluation import PolicyDecision, evaluate_actions
from yak.actors.policy.paths import data_loss

ALLOW, ASK, REFUSE = PolicyDecision


def parse_commands(text):
    return [entry.strip() for line in text.strip().splitlines() for entry in line.split(" ¦ ")]


TRACKED_FILES = "src/app.py src/util.py tools/build/rules.py dist/.gitkeep README.md a.tgz template/app.db"
UNTRACKED_FILES = """
    app.db data/users.csv uploads/a.png config/local.yml dev.log logs/web.log coverage.xml notes.txt drafts/a.md
    build/a.txt dist/a.js node_modules/a/index.js .pytest_cache/v src/__pycache__/app.pyc app.egg-info/PKG-INFO
    target/debug/app out/results.sqlite environment/pyvenv.cfg src/app.py.orig
"""
IGNORE_RULES = "/app.db\ndata/\nuploads/\nlocal.yml\n*.log\ncoverage.xml\n/build\n/out\nnode_modules\n__pycache__\n"
OUTSIDE_FILES = """
    tmp/user.txt tmp/other/README.md home/notes.txt home/.cargo/credentials.toml home/.m2/settings.xml
    home/.cargo/registry/src/index/serde-1.0/src/lib.rs home/go/pkg/mod/x@v1/x.go home/.m2/repository/a/a.jar
    home/env/lib/python3.15/site-packages/click/core.py home/env/lib/python3.15/os.py home/sdk/src/fmt/print.go
    state/token state/agents/a/notes.md
    home/sdk/pkg/tool/compile home/.nvm/versions/node/v26/lib/node_modules/npm/.npmrc
"""

ALLOWED_COMMANDS = parse_commands(r"""
    pytest > $TMPDIR/o.txt 2>&1; tail $TMPDIR/o.txt ¦ cp src/app.py $TMPDIR/ ¦ rm -rf $TMPDIR/new ¦ ls $TMPDIR
    mkdir $TMPDIR/t && cd $TMPDIR/t && git init -q && git config user.name a && git reset --hard && rm -rf ./*
    cd $TMPDIR && echo a > new.py && python new.py ¦ rm -f $TMPDIR/new*.txt ¦ git clone . $TMPDIR/copy
    mkdir -p $TMPDIR/x && tar xzf a.tgz -C $TMPDIR/x ¦ mv src/app.py $TMPDIR/app.py ¦ chmod -R u+w $TMPDIR/new
    rm -rf build dist *.egg-info target ¦ rm -rf node_modules .pytest_cache .mypy_cache ¦ rm -rf build/* environment
    find . -name __pycache__ -type d -exec rm -rf {} + ¦ find . -name '*.pyc' -delete ¦ rm -rf node_modules/a
    find . -name __pycache__ -prune -exec rm -rf {} + ¦ find . -name '*.pyc' -print0 | xargs -0 rm -f
    find . \( -name '*.pyc' -o -name '*.orig' \) -delete ¦ find build -type f -delete ¦ rm -rf "build/$NAME"
    find . -path ./data -prune -o -name '*.pyc' -exec rm {} + ¦ cd src && rm -rf __pycache__ ¦ rm -rf logs
    rm -rf $(find . -name __pycache__) ¦ find . -name '*.pyc' | grep -v a | xargs rm
    git ls-files | while read f; do sed -i s/a/b/ "$f"; done
    cd "$(git rev-parse --show-toplevel)" && rm -rf build ¦ find . -name __pycache__ | xargs -I{} rm -rf {}
    find . -type d -empty -delete ¦ cmake -B build -DCMAKE_C_COMPILER=/bin/sh
    mkdir demo && touch demo/a && rm -r demo ¦ rm -rf tmp_output ¦ rm src/util.py notes.txt ¦ rm -f src/*.py
    echo a > dev.log ¦ : > logs/web.log ¦ rm coverage.xml ¦ echo a > data/new.csv ¦ cp app.db copy.db
    cp README.md data/ ¦ mv src lib ¦ sed -i s/a/b/ src/*.py ¦ cat data/users.csv ¦ touch app.db ¦ tar tf a.tgz
    git ls-files '*.py' | xargs sed -i s/a/b/ ¦ grep -rl a src | xargs sed -i s/a/b/ ¦ tar czf b.tgz data
    grep -rl a . --include='*.py' | xargs sed -i s/a/b/ ¦ find . -name '*.py' -exec sed -i s/a/b/ {} +
    for f in $(git ls-files); do sed -i s/a/b/ "$f"; done ¦ rg -l a | xargs sed -i s/a/b/ ¦ echo a > "run-$(date).txt"
    cp ~/go/pkg/mod/x@v1/x.go src/ ¦ unzip -l ~/.m2/repository/a/a.jar ¦ unzip -o a.zip -d build ¦ chmod +x src/app.py
    git fetch ¦ git fetch --all --prune --tags ¦ git fetch --depth 1 origin main ¦ git fetch origin pull/12/head:pr-12
    git fetch origin +refs/heads/*:refs/remotes/origin/* ¦ git ls-remote --heads origin ¦ git remote show origin
    git submodule update --init --recursive ¦ git worktree add $TMPDIR/base HEAD ¦ git lfs pull
    for f in src/*.py; do mv "$f" "${f%.py}.pyi"; done ¦ for f in *.md; do cp "$f" "${f%.*}.txt"; done
    ln -s ../README.md src/readme ¦ ln -s ../README.md src ¦ rm -rf node_modules README.md
    gzip README.md ¦ gzip -k app.db ¦ gzip -c app.db > app.gz ¦ zstd app.db ¦ curl -so page.html localhost
    python -m venv --clear environment ¦ uv venv --clear ¦ python -m json.tool --indent 2 app.db ¦ sort -uo a README.md
    python -c "shutil.copy('app.db', 'copy.db')" ¦ python -c "os.rename('README.md', 'a.md')" ¦ cp -ft src README.md
    awk '$1 > "app.db" {print $2 > "a.txt"}' README.md ¦ vite build --outDir build --emptyOutDir
    python -c "frame.to_csv('data/new.csv')" ¦ cargo build --target-dir target ¦ mkdocs build -d build
    python -c "print(frame.to_json(), frame.to_csv(index=False), frame.to_json(orient='records'))" ¦ terraform output
    pytest --junitxml=report.xml ¦ gcc -o build/app a.c ¦ tsc --outDir . ¦ grep -o app.db README.md ¦ git apply a.patch
""")
DEPENDENCY_READS = parse_commands(r"""
    cat ~/.cargo/registry/src/*/serde-1*/src/lib.rs ¦ grep -rn a ~/go/pkg/mod/x@v1 ¦ ls ~/.m2/repository
    sed -n 1,9p ~/env/lib/python3.15/site-packages/click/core.py ¦ cat ~/env/lib/python3.15/os.py ¦ cat /etc/os-release
    cat ~/sdk/src/fmt/print.go ¦ grep -n a /usr/include/stdio.h ¦ cd ~/go/pkg/mod && ls ¦ find /usr/share -name a
""")
ASKING_COMMANDS = parse_commands(r"""
    cat $TMPDIR/user.txt ¦ echo a > $TMPDIR/user.txt ¦ rm -rf $TMPDIR/other ¦ rm -rf $TMPDIR/* ¦ rm -rf $TMPDIR
    touch $TMPDIR/other/new ¦ cd $TMPDIR && rm -rf * ¦ grep -r a $TMPDIR ¦ cd $TMPDIR && rg a ¦ rm -rf "$TMPDIR/$X"
    cp user.txt $TMPDIR/ ¦ find $TMPDIR -name '*.txt' -delete ¦ mkdir $TMPDIR/yakd-0-a ¦ cat $TMPDIR/new/../user.txt
    touch a; cd $TMPDIR/absent; rm -rf * ¦ touch a; cd $TMPDIR/absent; git reset --hard ¦ tar xf a.tgz -C $TMPDIR
    rm -rf src ¦ rm -rf tools/build ¦ rm -rf . ¦ rm -rf * ¦ rm -rf drafts ¦ rm -rf out ¦ rm -rf build data
    rm -rf build/../data ¦ rm -rf data_link/ ¦ mv src old && rm -rf old ¦ rm app.db ¦ rm -f data/*.csv ¦ unlink app.db
    mv app.db old.db ¦ mv data $TMPDIR/data ¦ mv README.md app.db ¦ cp README.md config/local.yml ¦ cp template/* .
    cp -r template/. . ¦ cp -t . template/app.db ¦ truncate -s 0 app.db ¦ > app.db ¦ echo a >> config/local.yml
    echo a | tee app.db ¦ sed -i s/a/b/ config/local.yml ¦ perl -pi -e s/a/b/ data/users.csv ¦ dd if=a of=app.db
    tar xzf a.tgz ¦ tar -xf a.tgz -C data ¦ tar czf app.db src ¦ unzip -o a.zip -d uploads ¦ ln -sf README.md app.db
    rsync -a --delete src/ uploads/ ¦ sort -o data/users.csv README.md ¦ echo a > data_link/users.csv
    install -m 644 README.md app.db ¦ git clean -fdX ¦ git stash --all ¦ chmod -R 777 . ¦ chown -R a src
    find . -delete ¦ find . -name '*.py' -delete ¦ find . -name '*.db' -exec rm {} \; ¦ find data -type f | xargs rm
    find . ! -name '*.pyc' -delete ¦ find . -delete -name '*.pyc' ¦ find . -name '*.pyc' -o -type f -delete
    find . -name build -exec rm -rf {} + ¦ find . -name HEAD -delete
    find . -name '*.pyc' | xargs dirname | xargs rm -r ¦ find . -name '*.pyc'; sort list | xargs rm
    rm -rf $(find . -name '*.pyc') "$X" ¦ git diff; echo a > "$X"
    rm -rf "$X" ¦ rm "$X" ¦ rm -rf "$X/build" ¦ cat list | xargs rm ¦ git ls-files | xargs rm ¦ echo a > "$X"
    cd "$X" && rm -rf build ¦ find . -name '*.pyc'; rm -rf "$X" ¦ rm "data/$X" ¦ grep -rl a . | xargs sed -i s/a/b/
    find . -name '*.yml' -exec sed -i s/a/b/ {} + ¦ find . -type f -exec truncate -s 0 {} +
    cat ~/notes.txt ¦ cat ~/.cargo/credentials.toml ¦ cat ~/.m2/settings.xml ¦ cat ~/.cargo/registry/../cred*
    cat ~/.nvm/versions/node/v26/lib/node_modules/npm/.npmrc ¦ sed -i s/a/b/ ~/env/lib/python3.15/os.py
    rm -rf ~/.cargo/registry ¦ cp README.md ~/go/pkg/mod/ ¦ black ~/env/lib/python3.15/os.py ¦ grep -r a ~/.cargo
    cd ~/go/pkg/mod && gofmt -w . ¦ cd ~/go/pkg/mod/x@v1 && go generate ¦ find ~/go/pkg/mod -name '*.go' -delete
    git fetch origin +main:main ¦ git fetch origin main:main ¦ git fetch -f --tags ¦ git fetch --prune --prune-tags
    git fetch --upload-pack=a origin ¦ git ls-remote --upload-pack a origin ¦ git -c core.sshCommand=a fetch
    git fetch ext::a ¦ git fetch origin "$X" ¦ git clone https://example.invalid/a ¦ git clone -c a.b=c . copy
    git grep -Oa b ¦ git archive --remote=a HEAD ¦ git submodule foreach a ¦ git submodule update --force
    cd "$(git rev-parse --show-toplevel)" && rm app.db ¦ mv src /dev/null ¦ chmod 0 /bin/sh ¦ git branch -m a b
    git undo ¦ git gc --prune=now ¦ git update-ref -d refs/heads/a ¦ git remote remove origin ¦ git lfs prune
    for f in *.md; do mv "$f" "${f%.md}.db"; done ¦ for f in app.txt; do rm "${f%.txt}.db"; done ¦ rm "${X%.a}.b"
    ln -s ../../home src/link ¦ ln -s ../home link ¦ ln -sr ../home src/link ¦ cd src && ln -s ../home ../link
    curl -so app.db localhost ¦ curl -oapp.db localhost ¦ curl -D app.db localhost ¦ wget -qO app.db localhost
    gzip app.db ¦ xz data/*.csv ¦ gunzip -kf app.db.gz ¦ zstd --rm app.db ¦ rm -rf app.db ¦ rm -rf src/*
    sort -uo app.db README.md ¦ cp -ft . template/app.db ¦ python -m json.tool a app.db
    python -m zipfile -e a.zip data
    python -m venv --clear data ¦ uv venv --clear data ¦ awk '{print > "app.db"}' a
    vite build --outDir data --emptyOutDir ¦ pytest --junitxml=app.db ¦ coverage html -d uploads ¦ gcc -o app.db a.c
    tsc --outFile app.db ¦ npx jest --outputFile=data/users.csv ¦ go test -coverprofile app.db ¦ git diff | git apply -R
    python -c "shutil.copy('README.md', 'app.db')" ¦ python -c "shutil.move('data', 'old')"
    python -c "os.truncate('app.db', 0)" ¦ node -e "fs.renameSync('a', 'app.db')"
    node -e "fs.createWriteStream('app.db')" ¦ bun -e "await Bun.write('app.db', '')" ¦ git bundle create app.db HEAD
    python -c "frame.to_csv('data/users.csv')" ¦ mkdocs build -d data ¦ cargo clean --target-dir data
    terraform output -json ¦ terraform output -raw password ¦ terraform show -json
""")


def write_files(directory, names):
    for name in names.split():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text("a\n")


@pytest.fixture(scope="module")
def module_workspace(tmp_path_factory):
    root = tmp_path_factory.mktemp("paths")
    directory = root / "repo"
    write_files(root, OUTSIDE_FILES)
    write_files(directory, TRACKED_FILES)
    subprocess.run("git init -q && git add -A", shell=True, cwd=directory, check=True)
    write_files(directory, UNTRACKED_FILES)
    (directory / ".gitignore").write_text(IGNORE_RULES)
    (directory / "data_link").symlink_to("data")
    return directory


@pytest.fixture
def workspace(module_workspace, monkeypatch):
    monkeypatch.setenv("HOME", str(module_workspace.parent / "home"))
    monkeypatch.setenv("TMPDIR", str(module_workspace.parent / "tmp"))
    monkeypatch.setattr(tempfile, "tempdir", None)
    return module_workspace


def evaluate_command(command, workspace, policy="guarded", **options):
    return evaluate_actions([ShellAction(command)], policy, workspace, **options)


@pytest.mark.parametrize("command", ALLOWED_COMMANDS)
def test_command_that_destroys_no_data_is_allowed(workspace, command):
    result = evaluate_command(command, workspace)
    assert result.decision is ALLOW, result.reason


@pytest.mark.parametrize("command", DEPENDENCY_READS)
def test_reading_a_dependency_is_allowed_in_a_read_only_task(workspace, command):
    result = evaluate_command(command, workspace, "read-only")
    assert result.decision is ALLOW, result.reason


@pytest.mark.parametrize("command", ASKING_COMMANDS)
def test_command_that_may_destroy_or_leak_data_asks(workspace, command):
    assert evaluate_command(command, workspace, allows_unknown_programs=True).decision is ASK


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        *((WriteAction(path, ""), ALLOW) for path in ("src/app.py", "data/new.csv", "dev.log", "../tmp/new/a.py")),
        *((WriteAction(path, ""), ASK) for path in ("config/local.yml", "../tmp/user.txt", "../home/go/pkg/mod/a")),
        *((ReadAction(path), ALLOW) for path in ("app.db", "../home/go/pkg/mod/x@v1/x.go")),
        *((ReadAction(path), ASK) for path in ("../tmp/user.txt", "../tmp", "../home/.m2/settings.xml")),
    ],
)
def test_file_tool_follows_the_path_rules(workspace, action, expected):
    assert evaluate_actions([action], "guarded", workspace).decision is expected


@pytest.mark.parametrize(
    ("approved_command", "covered_commands", "other_commands"),
    [
        (
            "git push -u origin a",
            "git push ¦ git push origin feature ¦ git push origin HEAD:b",
            """git push --force ¦ git push -f origin a ¦ git push origin +main ¦ git push origin :main
            git push origin --delete a ¦ git push --mirror ¦ git push --force-with-lease ¦ git push --prune origin
            git push https://example.invalid/a ¦ git push origin "$X" ¦ git push --receive-pack=a ¦ git pull""",
        ),
        ("git pull", "git pull --ff-only origin main", "git pull --rebase ¦ git pull -f ¦ git pull origin a:b"),
        ("git push -f origin a", "git push -f origin a", "git push -f origin main"),
        ("rm -rf drafts", "rm -rf drafts", "rm -rf data ¦ rm -rf drafts src ¦ cd src && rm -rf drafts"),
        ("cd src && rm -rf data", "cd src; rm -rf data", "rm -rf data"),
        ("echo a > app.db", "echo b > app.db", "echo a > data/users.csv"),
    ],
)
def test_rule_covers_only_similar_calls(workspace, approved_command, covered_commands, other_commands):
    rules = evaluate_command(approved_command, workspace).rules
    for commands, expected in (covered_commands, ALLOW), (other_commands, ASK):
        for command in parse_commands(commands):
            assert evaluate_command(command, workspace, allowed_rules=rules).decision is expected, command


@pytest.mark.parametrize("action", [ShellAction("mv ../later moved"), WriteAction("../later", "")])
def test_write_rule_stops_applying_once_its_path_is_a_directory(tmp_path, action):
    (tmp_path / "repo").mkdir()
    rules = evaluate_actions([action], "guarded", tmp_path / "repo").rules
    assert rules == (f"write {tmp_path}/later",)
    assert evaluate_actions([action], "guarded", tmp_path / "repo", allowed_rules=rules).decision is ALLOW
    (tmp_path / "later").mkdir()
    assert evaluate_actions([action], "guarded", tmp_path / "repo", allowed_rules=rules).decision is ASK


@pytest.mark.parametrize("command", ['rm -rf "$X"', "echo a > ~/agents/a/policy_rules.json", "echo a > ../state/a"])
def test_unknown_path_or_policy_file_has_no_rule(workspace, command):
    result = evaluate_command(command, workspace)
    assert (result.decision, result.rules) == (ASK, ())


def test_git_starts_only_for_an_existing_file_that_is_destroyed(workspace, monkeypatch):
    calls = []
    run_git = data_loss.run_git
    monkeypatch.setattr(data_loss, "run_git", lambda *args, **options: calls.append(args) or run_git(*args, **options))
    assert evaluate_command("cat app.db > new.txt; pytest src > dev.log; rm -rf .tox", workspace).decision is ALLOW
    assert not calls
    assert evaluate_command("rm src/*.py", workspace).decision is ALLOW
    assert len(calls) == 1


def test_file_too_large_for_undo_asks(tmp_path):
    with (tmp_path / "video.mp4").open("wb") as file:
        file.truncate(33 * 2**20)
    assert "too large for undo" in evaluate_command("rm video.mp4", tmp_path).reason
