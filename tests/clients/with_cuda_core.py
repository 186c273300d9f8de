"""cuda-core allocates from the device's stream-ordered pool."""

import array

from cuda.bindings import driver
from cuda.core import Device
from drive import BLOCK, drive

device = Device(0)
device.set_current()
stream = device.create_stream()

sent, received = array.array("i", range(1000)), array.array("i", [0] * 1000)
first, second = (device.allocate(4000, stream=stream) for _ in range(2))
driver.cuMemcpyHtoDAsync(first.handle, sent, 4000, stream.handle)
first.copy_to(second, stream=stream)
stream.sync()
driver.cuMemcpyDtoH(received, second.handle, 4000)

drive(
    sum(received),
    driver.cuMemGetInfo()[2],
    lambda: device.allocate(BLOCK, stream=stream),
    stream.sync,
)
