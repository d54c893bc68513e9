"""Keeps the secrets of the settings and of the environment out of everything that is shown or stored."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property
from typing import Any, TypeVar, cast

import msgspec

from watchd.config.settings import Settings
from watchd.text.redaction import SHORTEST, credentials_in, redact, secrets_in, spellings, unmistakable

T = TypeVar("T")
# Fields by which records are matched or run again. A password that is also a word must not change them.
_IDENTITIES = {"cell", "study", "case", "variant", "profiles", "source", "golden_source", "arrays", "structure"}


@dataclass(frozen=True)
class Secrets:
    values: tuple[str, ...] = ()  # of the settings, which no study or build is given
    variables: tuple[str, ...] = ()
    inherited: tuple[str, ...] = ()  # of the environment, which studies and builds need

    @cached_property
    def spelled(self) -> tuple[str, ...]:
        return spellings((*self.values, *self.inherited))

    @cached_property
    def certain(self) -> "Secrets":
        """Without values that could turn up by chance: for names, whole files, and text that is already laid out."""
        return replace(self, inherited=tuple(filter(unmistakable, self.inherited)))

    def redact(self, text: str) -> str:
        return redact(text, self.spelled)

    def found_in(self, data: bytes, *, inherited: bool = True) -> bool:
        return any(os.fsencode(value) in data for value in (self.certain.spelled if inherited else self.values))

    def cut_from(self, record: T) -> T:
        """A copy of a record or a JSON value, with every text in it redacted."""
        value: Any = record
        if isinstance(value, str):
            value = self.redact(value)
        elif isinstance(value, list | tuple):
            value = type(value)(map(self.cut_from, value))
        elif isinstance(value, dict):
            value = {self.certain.cut_from(key): self.cut_from(item) for key, item in value.items()}
        elif isinstance(value, msgspec.Struct):
            value = msgspec.structs.replace(value, **self._cut_fields(value, value.__struct_fields__))
        elif is_dataclass(value) and not isinstance(value, type):
            value = replace(value, **self._cut_fields(value, tuple(field.name for field in fields(value))))
        return cast(T, value)

    def _cut_fields(self, record: object, names: tuple[str, ...]) -> dict[str, Any]:
        kept = _IDENTITIES | ({"name"} if "digest" not in names else set())  # a file's name is only shown
        return {name: self.cut_from(getattr(record, name)) for name in names if name not in kept}

    def scrub(self, environ: Mapping[str, str]) -> dict[str, str]:
        return {
            name: value
            for name, value in environ.items()
            if name not in self.variables and not any(secret in value for secret in self.values)
        }


def secrets_of(settings: Settings) -> Secrets:
    endpoints = [*settings.webhook, *([settings.heartbeat] if settings.heartbeat else [])]
    values = [endpoint.address for endpoint in endpoints] + [webhook.key for webhook in settings.webhook]
    variables = [endpoint.url_env for endpoint in endpoints] + [webhook.secret_env for webhook in settings.webhook]
    values += credentials_in(settings.source.repo or "")
    long_enough = {value for value in values if value and len(value) >= SHORTEST}
    return Secrets(tuple(sorted(long_enough)), tuple(filter(None, variables)), tuple(secrets_in(os.environ)))
