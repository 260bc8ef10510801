"""Words that a question and the code that answers it commonly use for the same thing."""

_GROUP_TEXT = """
    cfg conf config configuration settings, env environ environment, auth authentication login, dir directory folder
    arg argument param parameter, option flag, db database, app application, repo repository, msg message
    err error exc exception, raise throw, delete remove strip, create make build, generate create, compute calculate
    check validate verify, load read, write save store, start launch spawn, stop shutdown terminate, close shutdown
    limit max maximum, min minimum, size length, parse decode, serialize encode dump, convert transform
    find locate lookup, pick select choose, hide mask redact, duplicate dupe twice, stale expire, retry attempt
    wait sleep delay, upgrade migrate, job task, dep dependency requirement, doc documentation, id identifier
    init initialize setup, temp tmp temporary, cert certificate, conn connection, addr address, sync synchronous
    async asynchronous, regex regexp pattern, util utility helper, lint linter, postgres postgresql, js javascript
    ts typescript, secret password credential, permission privilege, reject refuse deny, extract pull
    compress gzip deflate zlib, decompress gunzip inflate, mock fake stub, sanitize escape clean, cancel abort
    refresh reload restart, enable activate, send emit, drop discard remove, split parse, metadata meta
    encrypt cipher, ssl tls https, hash digest checksum, sort order, combine merge, copy clone, print output
    time timestamp date, list array, dict dictionary map, function callback, big large, fast speed performance
    show display print render, run execute invoke, kill terminate abort, fail error, allow permit, ignore skip exclude
    find detect discover, determine detect guess infer, keep preserve retain store, replace substitute, clear reset
    add append insert register, update modify change, fetch download retrieve, receive read, join concatenate
    truncate shorten trim, limit throttle cap, pause suspend, finish complete end, exit quit, timeout deadline
    compare equal diff, verify ensure assert, notify signal emit, listen bind, hook callback, plugin extension
    parallel concurrent, watch monitor poll, walk traverse iterate, group batch, default fallback, empty blank
    invalid malformed bad, ask prompt confirm, link href url, url uri, user account, body payload content
    console terminal tty stdout, indent pad align, quote escape, cache memoize, lock mutex, redirect forward
    deprecated legacy obsolete, interval period, recursive nested, unique distinct duplicate, count total, req request
    res resp response, ctx context, cmd command, pkg package, lib library, fn func function, str string, num number
    val value, var variable, attr attribute, prop property, opt option, idx index, len length, buf buffer, src source
    dst dest destination, prev previous, cur curr current, info information, stats statistics metrics
    admin administrator, sock socket, proc process, fmt format, expr expression, stmt statement, tx txn transaction
    col column, img image, pwd passwd password, ws websocket, ext extension, mem memory, tz timezone, sec second
    ms millisecond, char character, obj object, ref reference, spec specification, impl implementation
    dev development, prod production, i18n translation locale, sep separator delimiter, prio priority, nav navigation
    md markdown, yml yaml, color colour, normalize normalise, serialize serialise, initialize initialise
    behavior behaviour
"""
_IRREGULAR_FORM_TEXT = """
    begin began begun, bind bound, break broke broken, build built, catch caught, child children, choose chose chosen
    draw drew drawn, find found, freeze froze frozen, give gave given, hang hung, hide hid hidden, hold held
    index indices, keep kept, know knew known, lose lost, make made, rebuild rebuilt, run ran, send sent, show shown
    sleep slept, spend spent, take took taken, throw threw thrown, wake woke woken, write wrote written
    override overridden, overwrite overwritten, rewrite rewritten
"""
_SUFFIXES = (("", ""), ("s", ""), ("es", ""), ("ed", ""), ("d", ""), ("ing", ""), ("ing", "e"), ("ies", "y"))


def _parse_groups(text: str) -> list[list[str]]:
    return [group.split() for group in text.replace("\n", ",").split(",")]


_GROUPS = _parse_groups(_GROUP_TEXT)
_BASE_FORMS = {form: forms[0] for forms in _parse_groups(_IRREGULAR_FORM_TEXT) for form in forms[1:]}


def find_base_forms(term: str) -> list[str]:
    """Return the base form of `term` if it is an irregular inflection, which the stemmer does not know."""
    return [_BASE_FORMS[term]] if term in _BASE_FORMS else []


def find_synonyms(term: str) -> list[str]:
    """Return the synonyms of `term`, which may have an English word ending."""
    forms = {term.removesuffix(suffix) + ending for suffix, ending in _SUFFIXES if term.endswith(suffix)}
    forms.update(find_base_forms(term))
    words = (word for group in _GROUPS if not forms.isdisjoint(group) for word in group)
    return [word for word in dict.fromkeys(words) if word not in forms]
