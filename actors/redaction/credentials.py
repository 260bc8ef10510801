"""Recognises credential files by their paths."""

import re

_CREDENTIAL_PATH = re.compile(
    r"""(?:^|/)(?:
        (?: \.env(?:rc)?(?:[._~-][^/]*)? | [^/]+\.env | \.dev\.vars | \.auth/[^/]+\.json
          | \.(?:npmrc|pypirc|netrc|pgpass|htpasswd|git-credentials|vault-token|s3cfg|boto|dockercfg|my\.cnf)
          | _netrc | kubeconfig | \.kube/config | \.docker/config\.json | gh/hosts\.yml
          | id_(?:rsa|dsa|ecdsa|ed25519)[^/.]*
          | [^/]+\.(?:pem|key|p8|p12|pfx|ppk|jks|keystore|kdbx|keytab|tfstate|tfstate\.backup)
          | \.?(?:credentials|secrets?)\.(?:json|ya?ml|toml|ini) | \.(?:credentials|secrets?) | \.gem/credentials
          | \.cargo/credentials | (?:client_secret|service[-_]?account)[^/]*\.json
          | [^/]+\.tfvars(?:\.json)? | \.terraformrc | terraform\.rc | credentials\.tfrc\.json
          | \.?(?:(?:access|refresh|auth|oauth|api)[-_.]?)?token\.(?:json|txt|pickle) | \.token
          | (?:oauth_creds|api[-_]?keys?|local\.settings|application_default_credentials)\.json
          | (?<!/)auth\.json | (?:composer|\.codex)/auth\.json
          | [^/]+[-_.](?:credentials|secrets?)\.(?:json|ya?ml|toml|ini)
          | \.?(?:credentials|secrets?|keystore|key)\.properties | [^/]*firebase-adminsdk[^/]*\.json
          | \.(?:vault[-_]pass(?:word)?(?:\.txt)?|flaskenv|pg_service\.conf|sentryclirc) | [^/]+\.kubeconfig
          | \.envs/(?:[^/]+/)?[^/]+ | \.secrets/[^/]+ | secrets/[^/]+\.txt
        )$
      | \.(?:ssh|aws|gnupg|azure)(?:/|$)
    )""",
    re.VERBOSE,
)
_TEMPLATE_OR_SOURCE = re.compile(
    r"[._-](?:example|sample|template|dist|defaults)(?:\.\w+)?$|\.(?:pub|py|[cm]?[jt]s|md)$"
)
_TRANSLATION_FILE = re.compile(
    r"""(?:^|/)_?(?:locales?|i18n|l10n|langs?|translations?)/
    [a-z]{2}(?:[-_][a-z0-9]{2,4})?[/.][^/]+\.(?:json|ya?ml|toml|ini|properties)$""",
    re.VERBOSE,
)


def is_credential(relative_path: str) -> bool:
    """Return whether `relative_path`, in any letter case, names a file or directory that usually contains secrets."""
    path = relative_path.casefold().rstrip("/")
    if not _CREDENTIAL_PATH.search(path):
        return False
    return not (_TEMPLATE_OR_SOURCE.search(path) or _TRANSLATION_FILE.search(path))
