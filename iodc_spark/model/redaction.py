"""Removes the credentials in URIs from messages and the log."""

import re
from urllib.parse import quote, unquote

_MASK = "***"
_URI = re.compile(r"(?P<scheme>[A-Za-z][\w+.-]*:/+)(?P<rest>.*)", re.DOTALL)
_URI_IN_TEXT = re.compile(r"\b[A-Za-z][\w+.-]*:/[^\s'\"]*[^\s'\".,:;)]")
_SECRET_PARAMETER = re.compile(r"[?&][\w-]*(?:sig|token|secret|key|pass|cred)[\w-]*=([^&]+)", re.I)


def redact_uri(location: str) -> str:
    """Drops the user information, query and fragment. A password may hold any character."""
    uri = _URI.fullmatch(location.strip())
    if not uri or uri["scheme"].startswith("file:"):
        return location
    user_information, _, address = uri["rest"].rpartition("@")
    if "?" in user_information:  # the `@` may be in the query, so `address` may be a secret too
        return uri["scheme"] + _MASK
    return uri["scheme"] + re.split("[?#]", address)[0]


def redact_text(text: str, location: str = "") -> str:
    """Redacts each URI in `text`, and each secret of `location` wherever it is quoted."""
    if uri := _URI.fullmatch(location.strip()):
        # pyarrow's errors quote the URI under a different scheme.
        text = text.replace(uri["rest"], redact_uri(location).removeprefix(uri["scheme"]))
        password = uri["rest"].rpartition("@")[0].partition(":")[2]
        # A URI parser may report parts of an unencoded password as the host and the path.
        secrets = password, *re.split("[/?#@]", password), *_SECRET_PARAMETER.findall(location)
        for secret in filter(None, secrets):
            for encoding in (secret, unquote(secret), quote(unquote(secret), safe="")):
                text = re.sub(rf"(?<!\w){re.escape(encoding)}(?!\w)", _MASK, text)
    return _URI_IN_TEXT.sub(lambda match: redact_uri(match[0]), text)
