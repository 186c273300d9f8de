//! Tests that need root or namespaces. Where they cannot run, they show as ignored, with the reason.

#[allow(dead_code)]
#[path = "../ledger/harness.rs"]
mod harness;
#[path = "../ledger/puppet.rs"]
mod puppet;

mod namespaces;
mod users;

use libtest_mimic::{Arguments, Completion, Trial};
use std::process::Command;

type Requirement = fn() -> Result<(), &'static str>;

fn root() -> Result<(), &'static str> {
    (cuota_config::current_user() == 0)
        .then_some(())
        .ok_or("needs root")
}

fn succeeds(program: &str, arguments: &str) -> bool {
    let output = Command::new(program).args(arguments.split(' ')).output();
    output.is_ok_and(|output| output.status.success())
}

fn namespaces() -> Result<(), &'static str> {
    root()?;
    succeeds("unshare", "--pid --fork --mount-proc true")
        .then_some(())
        .ok_or("cannot make PID and mount namespaces")
}

fn user_namespace() -> Result<(), &'static str> {
    root()?;
    let arguments = "--reuid 61001 --regid 61001 --clear-groups unshare --map-root-user true";
    succeeds("setpriv", arguments)
        .then_some(())
        .ok_or("a user cannot make a user namespace")
}

fn trial(name: &str, requirement: Requirement, test: fn()) -> Trial {
    Trial::ignorable_test(name, move || match requirement() {
        Ok(()) => {
            test();
            Ok(Completion::Completed)
        }
        Err(reason) => Ok(Completion::ignored_with(reason)),
    })
}

macro_rules! trials {
    ($($requirement:ident: $($test:path),+;)*) => {
        vec![$($(trial(stringify!($test), $requirement, $test)),+),*]
    };
}

fn main() {
    let trials = trials! {
        root:
            namespaces::a_member_that_drops_root_stays_counted,
            users::a_users_limit_covers_all_their_groups_and_a_machines_group_all_its_users,
            users::no_user_can_limit_another_or_reserve_past_their_own_limit,
            users::a_state_folder_of_ones_own_does_not_escape_the_machines_groups,
            users::anyone_may_ask_for_a_cache_and_only_the_owner_or_root_may_suspend,
            users::a_reservation_is_taken_back_from_another_user,
            users::whatever_a_user_does_to_their_own_files_the_others_go_on,
            users::taking_the_name_of_a_users_folder_does_not_lock_them_out,
            users::a_state_folder_that_someone_else_planted_is_refused,
            users::a_containers_root_keeps_its_account_in_the_state_of_the_user_it_acts_for,
            users::running_members_move_over_when_the_machine_is_set_up,
            users::a_users_min_cannot_shrink_the_administrators,
            users::a_departed_users_reservation_ends_for_running_members_too,
            users::damage_to_the_machines_groups_is_not_taken_for_no_limit,
            users::a_users_clutter_hides_no_limit_and_costs_others_little;
        user_namespace:
            users::a_user_who_is_root_in_a_container_shares_their_own_state;
        namespaces:
            namespaces::members_with_the_same_pid_in_separate_namespaces_are_told_apart,
            namespaces::a_member_stays_in_its_ledger_after_chroot,
            namespaces::a_member_stays_in_its_ledger_when_a_mount_hides_it,
            namespaces::a_confined_member_that_closes_its_descriptors_stays_counted_and_takes_no_more;
    };
    libtest_mimic::run(&Arguments::from_args(), trials).exit()
}
