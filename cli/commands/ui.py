"""The `ui` command, which opens the dashboard."""

import html
import os
import sys
import webbrowser

import click

from yak.cli.app.group import GlobalOptions, command
from yak.cli.client.discovery import connect_to_host
from yak.cli.output import terminal
from yak.wire.protocol.control import LOGIN_CODE_SECONDS, CreateDashboardLink, DashboardLink
from yak.wire.state.files import write_file_atomically


@command("ui")
@click.option("--no-open", is_flag=True, help="Only print the link, as --json does.")
def open_dashboard(options: GlobalOptions, *, no_open: bool) -> None:
    """Open the dashboard in a browser."""
    with connect_to_host(options, start=True) as client:
        dashboard = client.call(CreateDashboardLink(), DashboardLink)
    url = f"{dashboard.url}#code={dashboard.code}"
    options.print_result({"url": url}, url)
    if options.json:
        return
    terminal.print_stderr(f"The code in this link signs one browser tab in, within {LOGIN_CODE_SECONDS // 60} minutes.")
    if no_open:
        return
    if not (_has_display() and webbrowser.open(_prepare_browser_url(options, dashboard, url))):
        terminal.print_stderr("No browser was found. Open the link in one.")


def _has_display() -> bool:
    """Return whether a graphical browser can start. `webbrowser` would try a text browser, which has no JavaScript."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))


def _prepare_browser_url(options: GlobalOptions, dashboard: DashboardLink, url: str) -> str:
    """Return the URL to pass to the browser.

    Every user can read a process's command line, so a login code is passed through an owner-only redirect page.
    """
    if not dashboard.needs_code:
        return dashboard.url
    redirect_page = options.paths.state_directory / "dashboard.html"
    write_file_atomically(
        redirect_page, f'<!doctype html><meta http-equiv="refresh" content="0;url={html.escape(url)}">\n'.encode()
    )
    return redirect_page.as_uri()
