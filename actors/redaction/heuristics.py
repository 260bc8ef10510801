"""Decides from its name and its value whether a setting is a secret. Masking an ordinary value would hide code."""

import re

MIN_SECRET_LENGTH = 6
_MIN_RANDOM_VALUE_LENGTH = 12

# The name patterns match the result of `_split_name`.
_NAME_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_PASSWORD_NAME = re.compile(r"(?:pass(?:wo?r?d|phrase|code)?s?|pwd|\bpw|\bpin|(?<!existing )secret)$")
"""Its value is a secret even if it is a dictionary word or a number."""
_CREDENTIAL_NAME = re.compile(
    r"(?:(?:api|app|access|secret|private|master|encryption|signing) ?keys?(?: base)?|tokens?|credentials?|\bsalt)$"
    r"|^(?:db |database |admin )?password\b(?! (?:hint|label|field|prompt|policy|reset|error))"
)
"""Its value is a secret unless it is one short word."""
_SECRET_NAME = re.compile(
    r"pass(?:wo?r?d|phrase|code)|secret|token|credential|apikey|authorization|extraheader"
    r"|(?:pass|pwd|key|keys|\bpw|\bpat|\bauth|\bsalt|\bpepper|\bsig|signature|cookie|\bjwt|\bpin)\b"
)
"""Its value is a secret unless it is an identifier or ordinary words, as in `SORT_KEY=created_at`."""
_PUBLIC_NAME = re.compile(
    r"\b(?:public|publishable|signingkey)\b|\b(?:url|uri|endpoint|host|hostname|domain|port|path|file|dir|name|user"
    r"|username|email|id|arn|type|mode|method|provider|backend|algorithm|region|zone|bucket|image|model|version|sha"
    r"|commit|prefix|header|scopes?|issuer|audience|expiry|expires|expiration|in|at|ttl|timeout|length|env|ami)$"
)
_IDENTITY_NAME = re.compile(r"\b(?:user|username|name|db|database)$")

_ORDINARY_VALUE = re.compile(
    r"""true|false|null|none|undefined|enabled?|disabled?|required|optional|default|localhost|bearer|string|unused
    |postgres(?:ql)?|mysql|mariadb|mongo(?:db)?|redis|rabbitmq|minio(?:admin)?|elastic|docker|django|laravel|root
    |admin|guest|user(?:name)?|pass(?:word)?|secret|token|example|sample|dummy|placeholder|test(?:ing)?|local
    |dev(?:elop(?:ment)?)?|staging|prod(?:uction)?|(?:change|replace)[-_ ]?(?:me|it|this)|x+|\*+|\.+
    |your[-_ ][a-z_ -]+|1234567?|1?0+|\d+(?:\.\d+)+(?::\d+)?
    |\$\{.*|\$\(.*|(?-i:\$(?:[A-Z]+\d*|[A-Z0-9]*_[A-Z0-9_]*))|\{\{.*\}|\{[a-z_.]*\d?\}|\{\s*["'].*\}|<.*>|%\(.*
    |\[yakd-redacted:.*|(?:var|local|data|module)\.[\w.]+
    |(?:~|\.{1,2})/\S*|(?-i:(?:/[a-z_.-]+\d*){2,}/?)""",
    re.VERBOSE | re.IGNORECASE,
)
_QUANTITY = re.compile(r"\d{1,7}[A-Za-z]?")
_WORD_SEPARATOR = re.compile(r"[ _.,:!?'/-]+")
_WORD = re.compile(r"[A-Z]?[a-z]{1,15}(?:[A-Z][a-z]{2,15})*(?:Id|At)?|[A-Z]{1,15}|v\d+|")
_CONSONANT_RUN = re.compile(r"[b-df-hj-np-tv-xz]{6}", re.IGNORECASE)
_ALPHANUMERIC_RUN = re.compile(r"[A-Za-z0-9]{8,}")
_NOT_ONE_TOKEN = re.compile(r"[\s@:;&,\"']|=[^=]|\.[a-z]{2,4}$")


def is_secret_assignment(name: str, value: str) -> bool:
    """Return whether `value` is a secret, given that a credential file assigns it to `name`."""
    words = _split_name(name)
    if "://" in value:
        return "webhook" in words and is_random(value)
    if _PUBLIC_NAME.search(words):
        return False
    if _PASSWORD_NAME.search(words):
        return True
    if _QUANTITY.fullmatch(value):
        return False
    if _CREDENTIAL_NAME.search(words):
        is_short_word = value.isalpha() and len(value) < _MIN_RANDOM_VALUE_LENGTH and consists_of_words(value)
        return not is_short_word
    if _SECRET_NAME.search(words):
        return not consists_of_words(value)
    return is_random_token(value)


def is_secret_name(name: str) -> bool:
    """Return whether a setting called `name` may hold a secret."""
    words = _split_name(name)
    return bool(_SECRET_NAME.search(words)) and not _PUBLIC_NAME.search(words)


def is_credential_name(name: str) -> bool:
    """Return whether a setting called `name` is a password, a token or a key that grants access."""
    words = _split_name(name)
    return bool(_PASSWORD_NAME.search(words) or _CREDENTIAL_NAME.search(words))


def is_identity_name(name: str) -> bool:
    """Return whether a setting called `name` holds the name of a user or a database."""
    return bool(_IDENTITY_NAME.search(_split_name(name)))


def is_ordinary(value: str) -> bool:
    """Return whether `value` is too short, too common or a placeholder, so that it is a secret under no name."""
    return len(value) < MIN_SECRET_LENGTH or bool(_ORDINARY_VALUE.fullmatch(value))


def consists_of_words(value: str) -> bool:
    """Return whether `value` is an identifier or a phrase, such as `created_at` or `Session expired`."""
    return all(map(_WORD.fullmatch, _WORD_SEPARATOR.split(value))) and not _CONSONANT_RUN.search(value)


def is_random_token(value: str) -> bool:
    """Return whether `value` is a single token that is long and random enough to be a generated key."""
    return len(value) >= _MIN_RANDOM_VALUE_LENGTH and not _NOT_ONE_TOKEN.search(value) and is_random(value)


def is_random(value: str) -> bool:
    """Return whether `value` has a long run that mixes letters with digits, or changes case often."""
    for run in _ALPHANUMERIC_RUN.findall(value):
        if not (run.isalpha() or run.isdigit()) or len(re.findall(r"[a-z][A-Z]", run)) >= 5:
            return True
    return False


def _split_name(name: str) -> str:
    """Return the words of a snake_case or camelCase `name`, in lower case and separated by spaces."""
    return " ".join(_NAME_WORD.findall(name)).lower()
