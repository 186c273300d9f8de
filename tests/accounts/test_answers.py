"""A process answers a request with what really happened."""

from harness.machine import C_BUILD, COMMAND


def test_a_trim_that_a_capture_prevents_has_failed(machine):
    tenant = machine.spawn([C_BUILD / "bin/eviction/tenant"], CUOTA_IDLE_TRIM="600s")
    pid = tenant.stdout.readline().strip()

    def do(order):
        print(order, file=tenant.stdin, flush=True)
        assert tenant.stdout.readline().strip() == "CUDA_SUCCESS"

    for order in ("hold 16", "release", "begin_capture"):
        do(order)
    assert machine.run([COMMAND, "trim", pid], False).status == 1
    do("end_capture")
    machine.run([COMMAND, "trim", pid], False).ok()
