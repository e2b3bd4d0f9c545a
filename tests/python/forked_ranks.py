"""Two ranks that multiprocessing forks, and that return with their communicators open."""

import multiprocessing
import sys

import coppice

kept: list[coppice.Communicator] = []


def run(rank: int, meeting_file: str) -> None:
    kept.append(comm := coppice.connect(rank=rank, size=2, meeting_file=meeting_file))
    comm.barrier()  # a goodbye goes only where there is a pipe
    if rank == 0:
        try:
            comm.receive(bytearray(1), 1)
        except coppice.Error as error:
            print(error)


if __name__ == "__main__":
    context = multiprocessing.get_context("fork")
    ranks = [context.Process(target=run, args=(rank, sys.argv[1])) for rank in range(2)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    sys.exit(any(process.exitcode for process in ranks))
