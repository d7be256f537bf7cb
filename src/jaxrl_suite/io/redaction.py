"""Keeping the secrets in a config, such as `env_kwargs.api_key`, out of what is made to be shared.

A secret is known by its key's name, or by its place in a URL. Only a run's own config holds it.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

HIDDEN = "***"
"""What stands in the place of a secret."""

_ALWAYS = re.compile(
    r"(password|passwd|passphrase|passcode|pwd|secrets?|credentials?|auth|authorization|cookies?"
    r"|(api|access|private|secret|licen[cs]e)(key|token)s?(id)?)\d*$"
)
_IN_TEXT = re.compile(
    r"(?<=://)[^/\s]+(?=@)"
    r"|(?:(?<=key=)|(?<=token=)|(?<=secret=)|(?<=password=)|(?<=pwd=)|(?<=sig=))[^&;\s]+",
    re.IGNORECASE,
)
"""The user and password in a URL, and the values in its query or in a connection string."""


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
    names = [re.sub(r"[\W_]", "", name).lower() for name in key.split(".")]
    if any(_ALWAYS.search(name) for name in names):
        return True
    if not isinstance(value, str):  # As in eos_token=2.
        return False
    is_word = re.fullmatch(r"[a-z_]+", value)  # As in obs_key=image.
    return names[-1].endswith("token") or (names[-1].endswith("key") and not is_word)
