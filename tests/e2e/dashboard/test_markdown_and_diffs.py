"""Markdown and diffs in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.support.host import HostProcess, write_files
from tests.support.ledger_client import LedgerClient
from tests.support.model_server import Barrier, TextReply, call_shell

MINUS = "\N{MINUS SIGN}"
ANSWER = f"""# Plan

1. Read *the* `code`
   - [x] nested
   - [ ] ~~open~~

| Name | Rows | Use | Path |
|---|--:|---|---|
| first | 50000 | {"many words " * 30} | {"x" * 200} |

```
{"wide " * 100}
```

> See [the manual](https://example.com/docs), https://example.com/bare. and [a file](src/a.py).

[https://example.com](https://example.org) [run](javascript:alert(1)) [user](https://example.com@example.org)
![logo](https://example.com/logo.png) <img src=x><b>bold</b>
"""
RENDER_MARKDOWN = """async (text) => {
    const { renderMarkdown } = await import("/ui/markup.js");
    document.querySelector("main").replaceChildren(renderMarkdown(text));
}"""
RENDER_LONG_TEXT = """async (text) => {
    const { renderLongText } = await import("/ui/markup.js");
    const element = document.createElement("pre");
    element.append(...renderLongText(text));
    document.querySelector("main").replaceChildren(element);
}"""
COUNT_LINES = """(element) => {
    const range = new Range();
    range.selectNodeContents(element);
    return range.getClientRects().length;
}"""
SELECT_CONTENTS = "(element) => getSelection().selectAllChildren(element)"


@pytest.fixture(scope="module")
def echo_host(tmp_path_factory):
    host = HostProcess(tmp_path_factory.mktemp("markup"))
    try:
        yield host.start()
    finally:
        host.close()


def show_markdown(page, host, text):
    page.goto(f"{host.url}/ui")
    expect(page.locator("#connection-status")).to_have_text("Live")
    page.evaluate(RENDER_MARKDOWN, text)


def test_markdown_sets_lists_tables_and_safe_links_at_phone_width(page, echo_host):
    echo_host.add_agent("answers", "--backend", "echo")
    task = echo_host.send("answers", ANSWER)
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{echo_host.url}/ui#/agents/answers/{task['id']}")
    answer = page.locator(".answer")
    expect(answer.locator("h3")).to_have_text("Plan")
    expect(answer.locator("ol ul li")).to_have_text(["nested", "open"])
    assert [checkbox.is_checked() for checkbox in answer.get_by_role("checkbox").all()] == [True, False]
    assert answer.get_by_text("50000").evaluate(COUNT_LINES) == 1
    is_scrollable = "(element) => { element.scrollLeft = 50; return element.scrollLeft > 0 }"
    assert answer.locator(".table-scroll").evaluate(is_scrollable)
    assert answer.locator("pre").evaluate(is_scrollable)
    assert not page.locator("main").evaluate(is_scrollable)
    assert [link.get_attribute("href") for link in answer.get_by_role("link").all()] == [
        "https://example.com/docs",
        "https://example.com/bare",
        "https://example.org/",
        "https://example.com/logo.png",
    ]
    for text in (
        "the manual (https://example.com/docs), https://example.com/bare. and a file (src/a.py)",
        "https://example.com (https://example.org/) [run](javascript:alert(1)) user (https://example.com@example.org)",
        "Image: logo (https://example.com/logo.png) <img src=x><b>bold</b>",
    ):
        expect(answer).to_contain_text(text)
    expect(answer.locator("img, b")).to_have_count(0)
    assert all(url.startswith(echo_host.url) for url in urls)


def test_streamed_answer_keeps_selection_and_sends_finished_blocks_once(page, create_agent):
    agent = create_agent()
    chunks = ["# 🐂 Title\n\nFirst.\n\n- one\n- two\n- thr", "ee\n\n- four", "\n\n| a |\n|-|\n| 1 |\n\nEnd."]
    barriers = [Barrier(), Barrier()]
    steps = [TextReply(chunks[0]), barriers[0], TextReply(chunks[1]), barriers[1], TextReply(chunks[2])]
    task = agent.run_task(steps, wait=False)
    requests = []
    page.on("request", lambda request: requests.append(request))
    page.goto(f"{agent.host.url}/ui#/agents/{agent.id}/{task['id']}")
    items = page.locator(".answer li")
    expect(items).to_have_count(3)
    items.nth(1).locator("p").evaluate(SELECT_CONTENTS)
    barriers[0].release.set()
    expect(items).to_have_count(4)
    barriers[1].release.set()
    expect(page.locator(".answer .prose > *")).to_have_text(["🐂 Title", "First.", "onetwothreefour", "a1", "End."])
    assert page.evaluate("getSelection().toString()") == "two"
    sources = [request.post_data_json["source"] for request in requests if request.url.endswith("/markdown")]
    assert sources[-1].startswith("- one")


def test_plan_is_formatted_unless_it_has_an_invisible_character(page, create_agent):
    agent = create_agent()
    plan = "1. Edit `a.py`\n2. Run the tests"
    card = page.locator(".input-request")
    task = agent.send(f"/plan {agent.add_script(TextReply(plan))}")
    page.goto(f"{agent.host.url}/ui#/agents/{agent.id}/{task['id']}")
    expect(card.locator("ol > li")).to_have_text(["Edit a.py", "Run the tests"])
    assert card.locator("details pre").text_content() == plan
    agent.cancel_task(task)
    for character, expected_text in {"\N{RIGHT-TO-LEFT OVERRIDE}": "U+202E", "&#x202e;": "&#x202e;"}.items():
        task = agent.send(f"/plan {agent.add_script(TextReply(f'1. Edit {character}a.py'))}")
        page.goto(f"{agent.host.url}/ui#/agents/{agent.id}/{task['id']}")
        expect(card.locator("pre")).to_have_text(f"1. Edit {expected_text}a.py")
        expect(card.locator("ol, .prose")).to_have_count(0)
        agent.cancel_task(task)


def test_markdown_longer_than_one_request_is_formatted_whole(page, echo_host):
    show_markdown(page, echo_host, "".join(f"## {index} 🐂\r\n\r\n{'word ' * 20}\r\n\r\n" for index in range(1200)))
    expect(page.locator(".prose h4")).to_have_count(1200)
    assert page.locator(".prose h4").all_text_contents() == [f"{index} 🐂" for index in range(1200)]
    expect(page.locator(".prose p")).to_have_count(1200)


@pytest.mark.parametrize(
    ("text", "reason"),
    [("word " * 11_000, "more than 50,000 characters"), (">" * 200, "nested more than 40 levels")],
    ids=["length", "depth"],
)
def test_markdown_past_a_limit_is_whole_plain_text(page, echo_host, text, reason):
    show_markdown(page, echo_host, f"{text} end")
    expect(page.locator(".prose .muted")).to_contain_text(reason)
    assert page.locator(".prose p").last.text_content() == f"{text} end"


def test_diff_names_and_labels_files_and_says_what_is_left_out(page, echo_host):
    files = {"old name.txt": "kept\n" * 9, "gone.txt": "gone\n", "run.sh": "true\n", "ends.txt": "a\nb\n"}
    workspace = echo_host.add_agent("diffs", "--backend", "echo", files=files)
    (workspace / "old name.txt").rename(workspace / "né b.txt")
    (workspace / "gone.txt").unlink()
    (workspace / "run.sh").chmod(0o755)
    (workspace / "ends.txt").write_bytes(b"a\r\nb\r\n")
    (workspace / "image b.bin").write_bytes(b"\0\1\2")
    (workspace / "link").symlink_to("run.sh")
    long_text = "".join(f"{index}\n" for index in range(3000))
    write_files(
        workspace, {"café.txt": "-- x\n", 'q"\\.txt': "", "long.txt": long_text, ".env": "KEY=hunter2hunter2\n"}
    )
    write_files(workspace, {"huge.txt": "some words\n" * 800_000})
    page.goto(f"{echo_host.url}/ui#/agents/diffs")
    page.locator(".composer textarea").fill("/diff")
    page.keyboard.press("Control+Enter")
    titles = page.locator(".diff-file > :first-child")
    expect(titles).to_have_count(9)
    assert [title.locator("> *").all_text_contents() for title in titles.all()] == [
        ["café.txt", "added", "+1", f"{MINUS}0"],
        ["ends.txt", "line endings LF → CRLF", "+2", f"{MINUS}2"],
        ["gone.txt", "deleted", "+0", f"{MINUS}1"],
        ["image b.bin", "added", "binary"],
        ["link", "added", "symbolic link", "+1", f"{MINUS}0"],
        ["long.txt", "added", "+3,000", f"{MINUS}0"],
        ["old name.txt → né b.txt", "renamed"],
        ['q"\\.txt', "added"],
        ["run.sh", "mode 644 → 755"],
    ]
    long_file = page.locator(".diff-file", has_text="long.txt")
    long_file.locator("summary").click()
    long_file.get_by_role("button", name="Show more: 1,001 lines left").click()
    expect(long_file.locator(".added")).to_have_count(3000)
    notes = [
        "The patch leaves out the content of credential files: .env.",
        "The patch was cut at 8 MiB and leaves out: huge.txt.",
    ]
    expect(page.locator(".diff > .note")).to_have_text(notes)
    assert echo_host.run_program("yakctl", "diff", cwd=workspace).stderr.splitlines() == notes


def test_long_delivery_shows_each_file_and_says_what_is_left_out(page, create_agent):
    initiator = create_agent("--backend", "echo", "--requests", "person")
    recipient = create_agent("--policy", "open")
    prompt = recipient.add_script(call_shell("seq 10000 12999 > a.txt; echo second > b.txt"), TextReply("Done."))
    request = LedgerClient(recipient.host).create_request(initiator.id, recipient.id, goal=prompt)
    page.goto(f"{recipient.host.url}/ui#/requests/{request['id']}")
    expect(page.locator(".diff summary")).to_have_text(["a.txtaddedincomplete", f"b.txtadded+1{MINUS}0"])
    page.locator(".diff summary").first.click()
    first_file = page.locator(".diff-file").first
    first_file.get_by_role("button", name="Show more").click()
    shown_count = first_file.locator(".added").count()
    expect(first_file.locator(".note")).to_have_text(f"[Lines left out: {3000 - shown_count:,}]")
    _, *arguments = page.locator(".diff > .note").text_content().split("`")[1].split()
    assert "+12999\n" in recipient.run_yakctl_json(*arguments)["patch"]


@pytest.mark.parametrize("unit", ["<b>word</b> ", "line\n\n", "a🐂"], ids=["words", "lines", "code-points"])
def test_long_text_can_be_found_and_is_copied_exactly(page, echo_host, unit):
    half = unit * (30_000 // len(unit))
    text = f"{half}needle{half}end"
    show_markdown(page, echo_host, "")
    page.evaluate(RENDER_LONG_TEXT, text)
    chunks = page.locator(".text-chunk")
    assert chunks.count() > 1
    assert chunks.evaluate_all("(chunks) => chunks.every((chunk) => chunk.textContent.isWellFormed())")
    assert page.evaluate("window.find('needle')")
    page.locator("main pre").evaluate(SELECT_CONTENTS)
    page.wait_for_function("(text) => getSelection().toString() === text", arg=text)


def test_last_file_of_a_long_diff_opens_from_the_keyboard(page, echo_host):
    workspace = echo_host.add_agent("long-diff", "--backend", "echo")
    write_files(workspace, {f"{index:03}.txt": f"file {index}\n" * 20 for index in range(100)})
    page.goto(f"{echo_host.url}/ui#/agents/long-diff")
    page.locator(".composer textarea").fill("/diff")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".diff-file")).to_have_count(100)
    assert page.evaluate("window.find('file 70')")
    page.locator(".diff-file summary").nth(98).focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator(".diff-file").last.locator(".added span")).to_have_text(["+file 99"] * 20)
