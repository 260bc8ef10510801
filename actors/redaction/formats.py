"""Finds secrets by their format alone: providers' tokens, private keys and passwords in URLs."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

lazy from detect_secrets.plugins import (
    aws,
    discord,
    github_token,
    jwt,
    mailchimp,
    sendgrid,
    slack,
    square_oauth,
    stripe,
    twilio,
)

from yak.actors.redaction.heuristics import is_ordinary

_MISSING_FORMATS = (
    r"github_pat_\w{40,}",
    r"gl(?:pat|dt|rt|ptt|cbt|soat)-[\w-]{20,}",
    r"(?<![a-z])sk-(?:ant|proj|svcacct|admin|or)-[\w-]{30,}",
    r"(?<![a-z])sk-[A-Za-z0-9]{32,}",
    r"AIza[\w-]{35}",
    r"(?:hf|npm|whsec)_[A-Za-z0-9]{32,}",
    r"pypi-AgE[\w-]{50,}",
    r"AGE-SECRET-KEY-1[A-Z0-9]{58}",
    r"dapi[a-f0-9]{32}",
    # A digit and a long run of letters and digits tell a token from an identifier with the same prefix.
    r"\b(?:(?:dckr_pat|do[por]_v1|glsa|gsk|lin_api|ntn|r8|rubygems|sb_secret|sbp|shp(?:at|ss)|[rs]k_test|sntry[su])_"
    r"|(?:GOCSPX|pplx|tskey|xai|xapp)-|(?:hvs|ya29)\.|ATATT3)"
    r"(?=[\w-]{0,100}\d)(?=[\w-]{0,100}?[A-Za-z0-9]{16})[\w-]{24}",
)
"""Common formats for which `detect_secrets` has no pattern, or none that matches the token alone."""
_MIN_CANDIDATE_LENGTH = 20
_CANDIDATE = re.compile(r"[\w.:/+=-]{1,4096}", re.ASCII)
_CANDIDATE_BYTE_TABLE = bytes(bool(_CANDIDATE.match(chr(code))) for code in range(256))
"""Translates each byte of a candidate to 1, and any other to 0."""
_CANDIDATE_START = b"\1" * _MIN_CANDIDATE_LENGTH
_URL_PASSWORD = re.compile(r"://([\w.%+-]*+):([\w.%~+=!*^-]++)@")
_PRIVATE_KEY = re.compile(r"PRIVATE KEY(?: BLOCK)?-----")
_MAX_KEY_LINE_GAP = 120
"""The number of characters allowed between two lines of a key, for the prefix that `grep` or a test runner adds."""
_KEY_LINE = re.compile(r"(?:(?<=\\n)|(?<![\\\w]))[A-Za-z0-9+/]{40,}+=*+")
_LAST_KEY_LINE = re.compile(
    r"(?:(?<=\\n)|(?<![\\\w+/]))([A-Za-z0-9+/]{2,39}+=*+)[\"', +]*+(?:\\r|\r)?(?:\\n|\n)[^-]*+-{5,6}END"
)
"""The last line can be too short for `_KEY_LINE`, so it is recognized by the footer that follows it."""


class Span(NamedTuple):
    """The position of a secret in a text, and the name that its mask shows."""

    start: int
    end: int
    name: str


def find_formatted_secrets(text: str) -> Iterator[Span]:
    """Yield the spans of `text` that have the format of a secret. No token is verified over the network."""
    for candidate in _find_candidates(text):
        for match in compile_token_pattern().finditer(text, *candidate.span()):
            yield Span(*match.span(), "token")
    for match in _URL_PASSWORD.finditer(text):
        if match[1] != match[2] and not is_ordinary(match[2]):
            yield Span(*match.span(2), "password")
    for header in _PRIVATE_KEY.finditer(text):
        yield from _find_key_lines(text, header.end())


def _find_candidates(text: str) -> Iterator[re.Match[str]]:
    """Yield the runs of characters that may hold a token. A pattern alone would try every offset of every word."""
    candidate_flags = text.encode("ascii", errors="replace").translate(_CANDIDATE_BYTE_TABLE)
    offset = 0
    while (start := candidate_flags.find(_CANDIDATE_START, offset)) >= 0 and (match := _CANDIDATE.match(text, start)):
        yield match
        offset = match.end()


def _find_key_lines(text: str, header_end: int) -> Iterator[Span]:
    """Yield the base64 lines that follow a private key's header, which ends at `header_end`."""
    offset = header_end
    while gap_line := _KEY_LINE.search(text, offset, offset + _MAX_KEY_LINE_GAP + 40):
        line = _KEY_LINE.match(text, gap_line.start()) or gap_line
        gap = text[offset : line.start()]
        if "-----" in gap or "diff --git" in gap:
            break
        yield Span(*line.span(), "private-key")
        offset = line.end()
    last_line = _LAST_KEY_LINE.search(text, offset, offset + 2 * _MAX_KEY_LINE_GAP + 50)
    if last_line and offset > header_end and "-----" not in text[offset : last_line.start()]:
        yield Span(*last_line.span(1), "private-key")


@cache
def compile_token_pattern() -> re.Pattern[str]:
    """Return one pattern for all token formats. The first call imports `detect_secrets`."""
    patterns = [
        aws.AWSKeyDetector.denylist[0],
        *discord.DiscordBotTokenDetector.denylist,
        *github_token.GitHubTokenDetector.denylist,
        *jwt.JwtTokenDetector.denylist,
        *mailchimp.MailchimpDetector.denylist,
        *sendgrid.SendGridDetector.denylist,
        *slack.SlackDetector.denylist,
        *square_oauth.SquareOAuthDetector.denylist,
        *stripe.StripeDetector.denylist,
        *twilio.TwilioKeyDetector.denylist,
    ]
    sources = [f"(?i:{regex.pattern})" if regex.flags & re.IGNORECASE else regex.pattern for regex in patterns]
    # Providers lengthen their tokens, so a match extends to the end of the word.
    return re.compile(rf"(?:{'|'.join([*sources, *_MISSING_FORMATS])})[\w-]*", re.ASCII)
