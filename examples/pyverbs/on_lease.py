#!/usr/bin/python3
"""Opens the container's lease from Python, and goes on in rdma-core's pyverbs."""

import ctypes
import os
import sys

from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.enums import IBV_ACCESS_LOCAL_WRITE, IBV_ACCESS_REMOTE_WRITE, IBV_QPT_RC
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPInitAttr


class Device(ctypes.Structure):
    """struct verbshare_device. No structure of rdma-core's has to be described."""

    _fields_ = [
        ("context", ctypes.c_void_p), ("pd", ctypes.c_void_p),
        ("name", ctypes.c_char_p), ("address", ctypes.c_char_p),
        ("numa_node", ctypes.c_int32), ("pd_number", ctypes.c_uint32),
        ("td_units", ctypes.c_uint32), ("var_units", ctypes.c_uint32), ("pages", ctypes.c_uint32),
        ("fd", ctypes.c_int), ("pd_handle", ctypes.c_uint32),
    ]


def main() -> None:
    library = ctypes.CDLL(sys.argv[1] if len(sys.argv) > 1 else "/run/verbshare/lib/libverbshare.so.1")
    library.verbshare_last_error.restype = ctypes.c_char_p
    lease = ctypes.c_void_p()
    device = ctypes.POINTER(Device)()
    if library.verbshare_open(None, ctypes.byref(lease)) or library.verbshare_get_device(
            lease, 0, ctypes.byref(device)):
        sys.exit(library.verbshare_last_error().decode())

    # The context closes the fd that it is given.
    with Context(cmd_fd=os.dup(device.contents.fd)) as context:
        pd = PD(context, handle=device.contents.pd_handle)
        mr = MR(pd, 4096, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)
        cq = CQ(context, 16)
        qp = QP(pd, QPInitAttr(qp_type=IBV_QPT_RC, scq=cq, rcq=cq))
        print(f"{context.name}: QP {qp.qp_num}, and {mr.length} bytes with rkey {mr.rkey:#x}")
    if library.verbshare_close(lease):
        sys.exit(library.verbshare_last_error().decode())


if __name__ == "__main__":
    main()
