"""The study's settings: read, checked against the schema, and completed with defaults."""

from gxeflow.config.reading import read_config, recover_config
from gxeflow.config.validation import Config, validate_config

__all__ = ["Config", "read_config", "recover_config", "validate_config"]
