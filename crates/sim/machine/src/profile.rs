//! `CUSIM_PROFILE`: named sets of defaults for the other variables.

use crate::settings::from_environment;
use std::sync::LazyLock;

/// Variables, and the values that they have when they are not set.
type Profile = &'static [(&'static str, &'static str)];

/// An H100 with 80 GB. The latencies are assumed.
const H100: Profile = &[
    ("CUSIM_DEVICES", "80GiB"),
    ("CUSIM_SMS", "132"),
    ("CUSIM_CONTEXT_COST", "560MiB"),
    ("CUSIM_RESERVED", "480MiB"),
    ("CUSIM_LAZY_LOADING", "1"),
    ("CUSIM_EVENT_LAG_US", "20"),
    (
        "CUSIM_LATENCY",
        "cuMemAlloc,cuMemFree=65;cuMemCreate=80;cuMemMap=20;cuMemSetAccess=100;\
         cuMemUnmap=60;cuMemRelease=40;cuMemGetInfo=10",
    ),
];

/// The value that the chosen profile gives to a variable.
pub(crate) fn default_of(name: &str) -> Option<&'static str> {
    static CHOSEN: LazyLock<Profile> = LazyLock::new(|| {
        let by_name = |text: &str| text.eq_ignore_ascii_case("h100").then_some(H100);
        from_environment("CUSIM_PROFILE", "h100", by_name).unwrap_or_default()
    });
    let entry = CHOSEN.iter().find(|(variable, _)| *variable == name);
    entry.map(|(_, value)| *value)
}
