import os
import select
import threading
import tty
from contextlib import contextmanager


@contextmanager
def open_null_modem():
    """Yield the paths of two pseudo-terminals. Bytes written to the first can be read from the second."""
    (sender_master, sender_slave), (receiver_master, receiver_slave) = os.openpty(), os.openpty()
    tty.setraw(receiver_slave)
    os.set_blocking(receiver_master, False)
    stopped = threading.Event()

    def forward_bytes():
        while not stopped.is_set():
            if select.select([sender_master], [], [], 0.1)[0]:
                data = os.read(sender_master, 4096)
                if select.select([], [receiver_master], [], 0)[1]:
                    os.write(receiver_master, data)

    thread = threading.Thread(target=forward_bytes)
    thread.start()
    try:
        yield os.ttyname(sender_slave), os.ttyname(receiver_slave)
    finally:
        stopped.set()
        thread.join()
        for descriptor in (sender_master, sender_slave, receiver_master, receiver_slave):
            os.close(descriptor)
