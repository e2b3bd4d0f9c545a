"""A rank of a job of two, of which rank 1 ends as its argument says."""

import os
import signal
import sys
import threading

import coppice


def listen() -> None:
    while True:
        print("heard", comm.receive_some(bytearray(1), comm.rank, key=2))


signal.signal(signal.SIGINT, signal.default_int_handler)
comm = coppice.connect(progress_thread=True)
comm.allreduce(count := bytearray([1]))
assert count[0] == 2
match sys.argv[1], comm.rank:
    case "busy", _:  # with no close, and with all that could be in the way
        comm.ireceive(bytearray(1), comm.rank, key=1).future().add_done_callback(print)
        threading.Thread(target=listen, daemon=True).start()
    case _, 0:
        try:
            comm.receive(count, 1)
        except coppice.Error as error:
            print(error.code.name, error.rank)
            print("left", comm.shrink().size)
    case "raises", 1:
        raise LookupError("the program's own")
    case "interrupted", 1:
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        comm.receive(count, 0)
