"""The `KSHOT_*` environment variables."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt
from pydantic_settings import BaseSettings, SettingsConfigDict

from kshot.models.artifacts.allowlist import default_data_dir

MEBIBYTE = 2**20


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="KSHOT_", env_ignore_empty=True, frozen=True)

    data_dir: Path = Field(default_factory=default_data_dir)
    database_url: str | None = None
    redis_url: str | None = None
    device: str = "auto"
    threads: PositiveInt | None = None
    encoder_dir: Path | None = None
    preload: str = ""
    """Initializations, separated by commas, whose encoders load at start."""

    cors_origins: str = ""
    """Origins, separated by commas, whose pages may call the API."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    cache_bytes: PositiveInt = 600 * MEBIBYTE
    lease_seconds: PositiveFloat = 15
    job_seconds: PositiveFloat = 1800
    kept_versions: PositiveInt = 5

    max_body_bytes: PositiveInt = 256 * MEBIBYTE
    max_reply_bytes: PositiveInt = 256 * MEBIBYTE
    max_task_bytes: PositiveInt = 512 * MEBIBYTE
    """This bounds the inputs of a task whose encoder stores no embeddings."""
    max_examples: PositiveInt = 10_000
    max_unlabeled: PositiveInt = 10_000
    max_classes: PositiveInt = 1_000
    max_queries: PositiveInt = 1_000
    max_text_length: PositiveInt = 100_000
    max_features: PositiveInt = 4_096
    max_cells: PositiveInt = 5_000_000
    max_wait_seconds: PositiveFloat = 300
    max_queued_tasks: PositiveInt = 1_000
    max_open_requests: PositiveInt = 256
    max_open_bytes: PositiveInt = 1024 * MEBIBYTE
    """This bounds the estimated memory of a tenant's open requests."""
    stall_seconds: PositiveFloat = 30
    """A client that sends or reads nothing for this long is disconnected."""

    @property
    def origins(self) -> list[str]:
        return [origin.rstrip("/") for origin in self.cors_origins.replace(",", " ").split()]

    @classmethod
    def overridden(cls, **values: Any) -> "Settings":
        """Return the environment's settings, with these values in their place unless None."""
        return cls(**{name: value for name, value in values.items() if value is not None})
