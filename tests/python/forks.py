import os


def in_child(work):
    """The process id of a fork that does `work`. Its exit status is 0 unless that raises."""
    if (child := os.fork()) == 0:
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    return child
