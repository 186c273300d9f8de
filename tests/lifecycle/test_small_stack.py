"""tests/c/lifecycle/small_stack.c where there are files to parse, which takes the most stack."""

from harness.machine import C_BUILD, COMMAND


def test_a_small_stack_is_enough_with_a_configuration_and_standing_groups(machine, mode):
    config = machine.config_home / "cuota/config.toml"
    config.parent.mkdir(parents=True)
    config.write_text('[defaults]\ngroup = "lab/job"\n[groups."lab"]\nmax = "2GiB"\n')
    machine.run([COMMAND, "group", "set", "lab/job", "--max", "1GiB"], shim=False).ok()
    machine.run([C_BUILD / "bin/lifecycle/small_stack"]).ok()
