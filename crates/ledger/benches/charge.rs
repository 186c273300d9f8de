//! What the ledger adds to an allocation that reaches the driver, by the size of the group.
//!
//! The other members are in this process, which costs the measured one the same.

use cuota_config::{DeviceInfo, Places, Settings};
use cuota_ledger::{AccountId, Member};
use cuota_policy::Bytes;
use std::error::Error;
use std::hint::black_box;
use std::time::{Duration, Instant};

fn join(settings: &Settings) -> Result<(Member, AccountId), Box<dyn Error>> {
    let member = Member::join(settings)?;
    let account = member.account(DeviceInfo {
        total: Bytes::gib(80),
        ..DeviceInfo::default()
    })?;
    member.charge(account, Bytes::mib(2), None)?;
    Ok((member, account))
}

/// The median of several batches.
fn time(mut work: impl FnMut()) -> Duration {
    let mut batches = [(); 9].map(|()| {
        let start = Instant::now();
        (0..500).for_each(|_| work());
        start.elapsed() / 500
    });
    batches.sort();
    batches[4]
}

fn main() -> Result<(), Box<dyn Error>> {
    let root = tempfile::tempdir()?;
    let variables = [("CUOTA_GROUP", "lab/job"), ("CUOTA_GROUP_MAX", "64GiB")]
        .map(|(name, value)| (name.into(), value.into()));
    let settings = Settings::resolve(Places::under(root.path()), &variables, &[])?;
    let (member, account) = join(&settings)?;
    let mut others = Vec::new();
    println!("members  charge and refund  view");
    for members in [1, 16, 256] {
        while others.len() + 1 < members {
            others.push(join(&settings)?);
        }
        // Just after a join, every look lists the folders again.
        std::thread::sleep(Duration::from_millis(100));
        let pair = time(|| {
            assert!(member.charge(account, Bytes::mib(2), None).is_ok());
            member.refund(account, Bytes::mib(2));
        });
        let view = time(|| _ = black_box(member.view(account, None)));
        println!("{members:7}  {pair:17.1?}  {view:.1?}");
    }
    Ok(())
}
