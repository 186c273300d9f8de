"""Fills tinygrad's cache and idles. After a line of input it allocates until its input ends."""

import sys
import threading

from tinygrad import Tensor

kept = Tensor(list(range(1000))).realize()
for mib in (256, 128, 128 + 1):
    Tensor.empty(mib << 20, dtype="uint8").uop.buffer.allocate()
print("cached", flush=True)
sys.stdin.readline()
print("working", flush=True)
reader = threading.Thread(target=sys.stdin.read)
reader.start()
step = 0
while reader.is_alive():
    step += 1
    numbers = list(range(step, step + 100 + step % 7))
    assert Tensor(numbers).realize().tolist() == numbers
print("intact" if kept.tolist() == list(range(1000)) else "damaged")
