"""The logger plugin that `--logger gxeflow` names. Snakemake finds it by the name of this package.

It prints what Snakemake's own console would, until a gxeflow study gives it a `gxeflow.launch.terminal.Terminal`. So
any other workflow that is run with gxeflow's profiles looks as it always does.
"""

import logging
import sys

from snakemake_interface_logger_plugins.base import LogHandlerBase


class LogHandler(LogHandlerBase):
    writes_to_stream = has_filter = has_formatter = True
    writes_to_file = needs_rulegraph = False

    def __post_init__(self) -> None:
        # Snakemake imports its plugins before that module is whole.
        from snakemake.logging import ColorizingTextHandler, DefaultFilter, DefaultFormatter

        asked = self.common_settings
        self.gxeflow_terminal: logging.Handler | None = None
        self.console = ColorizingTextHandler(
            asked.nocolor,
            sys.stdout if asked.stdout else sys.stderr,
            DefaultFormatter(asked.quiet, asked.show_failed_logs),
            DefaultFilter(asked.quiet, asked.debug_dag, asked.verbose, asked.dryrun, asked.printshellcmds),
        )

    def emit(self, record: logging.LogRecord) -> None:
        (self.gxeflow_terminal or self.console).handle(record)

    def close(self) -> None:
        if self.gxeflow_terminal:
            self.gxeflow_terminal.close()
        super().close()
