"""Recognizes the calls of HTTP clients that only read from loopback or from a forge."""

import re
from collections.abc import Sequence

from yak.actors.policy.arguments import UNKNOWN, get_option_values, list_operands, split_option_clusters

_LOOPBACK_URL = re.compile(r"(?:https?://)?(?:localhost|127(?:\.\d{1,3}){3}|0\.0\.0\.0|\[::1\])(?::\d+)?(?:[/?]\S*)?")
_CURL_VALUE_OPTIONS = """
    -o --output -w --write-out -H --header -m --max-time --connect-timeout --retry --retry-delay --retry-max-time
    -X --request -A --user-agent -D --dump-header -b --cookie -u --user -r --range --noproxy
"""
_CURL_FLAG = re.compile(
    r"-[sSfiIvkNg46]+|--(?:silent|show-error|fail|fail-with-body|include|head|verbose|insecure|no-buffer|compressed"
    r"|globoff|ipv[46]|http1\.[01]|http2|no-progress-meter|retry-connrefused|retry-all-errors)"
)
_WGET_VALUE_OPTIONS = "-O -T -t --timeout --tries"
_WGET_FLAG = re.compile(r"-[qS]*|-nv|--(?:quiet|spider|server-response|no-proxy|(?:timeout|tries|max-redirect)=\d+)")
HTTP_OPTION_CLUSTERS = {
    "curl": re.compile(r"-([sSfiIvkNgL]*)([owHmXD])(.*)", re.DOTALL),
    "wget": re.compile(r"-([qS]*)([OTt])(.*)", re.DOTALL),
}
_API_VALUE_OPTIONS = "-X --method -H --header -q --jq -t --template --cache"
_API_FLAG = re.compile(r"-i|--(?:paginate|slurp|include|silent|jq=.*)")
_FIELD_OPTIONS = "-f -F --field --raw-field"


def is_loopback_read(program: str, arguments: Sequence[str]) -> bool:
    """Return whether the call sends only GET or HEAD requests to loopback. Only `wget` may follow a redirect.

    Every option must be known, because any other request could answer an approval at the host's own port.
    """
    if any(UNKNOWN in argument for argument in arguments):
        return False
    if program == "nc":  # a port probe, which sends nothing
        return bool(re.fullmatch(r"-v?zv?(?: -w ?\d+)? (?:localhost|127\.0\.0\.1) \d+", " ".join(arguments)))
    if program == "curl":
        value_options, flag = _CURL_VALUE_OPTIONS, _CURL_FLAG
    elif program == "wget":
        value_options, flag = _WGET_VALUE_OPTIONS, _WGET_FLAG
    else:
        return False
    arguments = split_option_clusters(arguments, HTTP_OPTION_CLUSTERS[program])
    urls = list_operands(arguments, value_options)
    return bool(urls) and all(map(_LOOPBACK_URL.fullmatch, urls)) and _is_get_request(arguments, value_options, flag)


def is_forge_api_read(arguments: Sequence[str]) -> bool:
    """Return whether `gh ARGUMENTS` or `glab ARGUMENTS` is a GET request to the forge's REST API."""
    value_options = _API_VALUE_OPTIONS
    if get_option_values(arguments, "-X --method"):  # without a method, fields make the request a POST
        value_options += f" {_FIELD_OPTIONS}"
    match list_operands(arguments, value_options):
        case ["api", endpoint] if endpoint != "graphql" and "://" not in endpoint and endpoint[:1] != UNKNOWN:
            has_file_field = any("=@" in argument for argument in arguments)
            return not has_file_field and _is_get_request(arguments, value_options, _API_FLAG)
    return False


def _is_get_request(arguments: Sequence[str], value_options: str, flag: re.Pattern[str]) -> bool:
    remaining = iter(arguments)
    for argument in remaining:
        if argument in value_options.split():
            value = next(remaining, "")
            if argument in ("-X", "--request", "--method") and value not in ("GET", "HEAD"):
                return False
            is_sent = argument not in ("-w", "--write-out", "-q", "--jq", "-t", "--template")
            if is_sent and re.search(r"(?i)^@|[\r\n]|method-override|x-http-method|%output", value):
                return False
        elif argument.startswith(("-", "+")) and not flag.fullmatch(argument):
            return False
    return True
