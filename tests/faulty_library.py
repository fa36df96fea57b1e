"""A reader whose library crashes or hangs. A worker process imports it by this module's name."""

import ctypes
import time

from gxeflow.files import isolation


class FaultyReader:
    def read(self, fault, buffer):
        buffer[:] = 7
        yield "first"
        with isolation.briefly(0.05 - isolation.FEWEST_SECONDS):
            if fault == "crashed":
                ctypes.string_at(0)
            while fault == "hung":
                pass
            time.sleep(0.1)  # as on a slow disk
        yield "second"
