//! The ledger between real processes, with no driver.

mod harness;
mod puppet;

mod damage;
mod groups;
mod history;
mod jobs;
mod lifecycle;
mod races;
mod requests;
mod settings;
