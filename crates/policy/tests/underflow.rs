//! A test program of its own, because a reporter stays for the life of the process.

use cuota_policy::{Bytes, on_underflow};
use std::sync::Mutex;

#[test]
fn an_underflow_panics_until_a_reporter_is_set_and_is_then_survived() {
    static REPORTS: Mutex<Vec<String>> = Mutex::new(Vec::new());
    assert!(std::panic::catch_unwind(|| Bytes(1).debit(Bytes(2))).is_err());

    on_underflow(|underflow| REPORTS.lock().unwrap().push(underflow.to_string()));
    let mut account = Bytes(5);
    account.debit(Bytes(2));
    account.debit(Bytes(4));
    let reports = REPORTS.lock().unwrap();
    assert_eq!((account, reports.len()), (Bytes::ZERO, 1));
    assert!(reports[0].contains("4 bytes were taken from an account of 3 at crates/policy/tests/"));
}
