//! `CUSIM_PROFILE`.

use crate::support::*;

#[test]
fn a_profile_sets_defaults_that_single_variables_override() {
    let variables = [("CUSIM_PROFILE", "h100"), ("CUSIM_RESERVED", "1GiB")];
    passes(&variables, || {
        start();
        assert_eq!(get!(cuDeviceGetCount()), 1);
        assert_eq!(get!(cuDeviceTotalMem_v2(0)), 79 * 1024 * MIB);
        assert_eq!(used(), 560 * MIB);
    });
}

#[test]
fn an_unknown_profile_is_refused() {
    aborts(&[("CUSIM_PROFILE", "h101")], "CUSIM_PROFILE=h100", || {
        start();
    });
}
