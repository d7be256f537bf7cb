"""Keeping the secrets in a config, such as `env_kwargs.api_key`, out of what is made to be shared.

A secret is known by its key's name, or by its place in a URL. Only a run's own config holds it.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

HIDDEN = "***"
"""What stands in the place of a secret."""

_ENDING = re.compile(
    r"(password|passwd|passphrase|passcode|secrets?|credentials?|authorization"
    r"|(api|access|private|secret|licen[cs]e)(key|token)s?(id)?)\d*$"
)
"""Whatever its value, a key that ends so is secret, and so are the keys inside it."""
_WORDS = {"password", "passwd", "passphrase", "secret", "apikey", "credential", "credentials"}
_LAST_WORDS = {"pass", "pw", "pwd", "auth", "oauth", "cookie", "cookies", "token", "key"}
_LOOKUP = re.compile(
    r"(obs|observation|reward|action|state|image|info|goal|data|label|input|output|target|metric"
    r"|camera|mask|feature|sort|group|index|eos|bos|pad|start|end)s? (key|token)$"
)
"""Such a key names an entry or a symbol."""
_IN_TEXT = re.compile(
    r"(?<=://)(?:[^\s/:@]*:\S+|[^\s/]+)(?=@)|(?:(?<=bearer )|(?<=authorization: basic ))\S+"
    r"|(?:(?<=key=)|(?<=token=)|(?<=secret=)|(?<=password=)|(?<=pwd=)|(?<=sig=))[^&;\s]+",
    re.IGNORECASE,
)
"""A URL's user and password, a header's token, and values in a query or a connection string."""


def redacted(value: Any, key: str = "") -> Any:
    """Copy a config, nested or by dotted key, or one key's value, with `HIDDEN` for each secret.

    >>> redacted({"env_kwargs": {"api_key": "k", "url": "db://me:pw@host", "size": 3}})
    {'env_kwargs': {'api_key': '***', 'url': 'db://***@host', 'size': 3}}
    """
    if isinstance(value, Mapping):
        return {name: redacted(item, f"{key}.{name}") for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [redacted(item, key) for item in value]
    if _is_secret(key, value):
        return HIDDEN
    return _IN_TEXT.sub(HIDDEN, value) if isinstance(value, str) else value


def secrets_in(value: Any, key: str = "") -> Iterator[str]:
    """Yield, as text, what `redacted` would hide."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from secrets_in(item, f"{key}.{name}")
    elif isinstance(value, list | tuple):
        for item in value:
            yield from secrets_in(item, key)
    elif _is_secret(key, value):
        yield str(value)
    elif isinstance(value, str):
        yield from _IN_TEXT.findall(value)


def scrubbed(text: str, config: Mapping[str, Any]) -> str:
    """Hide a config's secrets wherever they stand as words in `text`, such as in a traceback."""
    for secret in sorted(set(secrets_in(config)), key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", HIDDEN, text)
    return text


def _is_secret(key: str, value: Any) -> bool:
    if isinstance(value, bool | None) or value == "":
        return False
    if any(_ENDING.search(re.sub(r"[\W_]", "", name).lower()) for name in key.split(".")):
        return True
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", key.rpartition(".")[2])
    words = re.findall(r"[a-z]+", spaced.lower())
    is_small = not isinstance(value, str) and len(str(value)) < 6  # As in secret_size=4.
    if not words or is_small or isinstance(value, float) or _LOOKUP.search(" ".join(words)):
        return False
    return words[-1] in _LAST_WORDS or not _WORDS.isdisjoint(words)
