"""A process answers a request with what really happened."""

from harness.machine import C_BUILD, COMMAND, SHIM


def test_a_trim_that_a_capture_prevents_has_failed(machine):
    tenant = machine.spawn([C_BUILD / "bin/eviction/tenant"], CUOTA_IDLE_TRIM="600s")
    pid = tenant.stdout.readline().strip()

    def do(order):
        print(order, file=tenant.stdin, flush=True)
        assert tenant.stdout.readline().strip() == "CUDA_SUCCESS"

    for order in ("fragment 16", "begin_capture"):
        do(order)
    assert machine.run([COMMAND, "trim", pid], False).status == 1
    do("end_capture")
    machine.run([COMMAND, "trim", pid], False).ok()


def test_the_library_that_keeps_memory_from_moving_is_named(machine):
    preload = f"{SHIM}:{C_BUILD}/lib/libcufile_standin.so"
    command = [C_BUILD / "bin/eviction/tenant"]
    tenant = machine.spawn(command, CUOTA_POOL="movable", LD_PRELOAD=preload)
    pid = tenant.stdout.readline().strip()
    print("hold 16", file=tenant.stdin, flush=True)
    assert tenant.stdout.readline().strip() == "CUDA_SUCCESS"

    refused = machine.run([COMMAND, "suspend", pid], False)
    assert refused.status == 1
    assert "libcufile_standin.so" in refused.stdout + refused.stderr
    assert "libcufile_standin.so" in machine.run([COMMAND, "status"], False).ok().stdout
