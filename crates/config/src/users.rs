//! Unix users.

use std::ffi::{CStr, CString, OsStr, c_char, c_int};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

pub type Uid = u32;

pub const ROOT: Uid = 0;

/// Returns the effective user, who owns the files that this process makes.
pub fn current_user() -> Uid {
    // Files' owners are read from the kernel too. `fakeroot` changes only what the C library says.
    rustix::process::geteuid().as_raw()
}

/// Returns the user's login name, or their number if they have none.
pub fn user_name(uid: Uid) -> String {
    by_uid(uid).map_or_else(|| uid.to_string(), |entry| entry.name)
}

pub fn home(uid: Uid) -> Option<PathBuf> {
    by_uid(uid).map(|entry| entry.home)
}

/// Finds a user by login name or number.
pub fn find(name: &str) -> Option<Uid> {
    name.parse().ok().or_else(|| {
        let name = CString::new(name).ok()?;
        // SAFETY: `look_up` passes valid pointers, and `name` outlives the call.
        let entry = look_up(|entry, buffer, len, found| unsafe {
            libc::getpwnam_r(name.as_ptr(), entry, buffer, len, found)
        });
        entry.map(|entry| entry.uid)
    })
}

struct Entry {
    uid: Uid,
    name: String,
    home: PathBuf,
}

fn by_uid(uid: Uid) -> Option<Entry> {
    // SAFETY: `look_up` passes valid pointers.
    look_up(|entry, buffer, len, found| unsafe { libc::getpwuid_r(uid, entry, buffer, len, found) })
}

fn look_up(
    call: impl FnOnce(*mut libc::passwd, *mut c_char, usize, *mut *mut libc::passwd) -> c_int,
) -> Option<Entry> {
    let mut entry = MaybeUninit::uninit();
    let mut buffer = vec![0; 16 << 10];
    let mut found = std::ptr::null_mut();
    let len = buffer.len();
    call(entry.as_mut_ptr(), buffer.as_mut_ptr(), len, &mut found);
    // SAFETY: `found` is null, or points to `entry`, filled in.
    let entry = unsafe { found.as_ref() }?;
    // SAFETY: a field that is not null is a C string in `buffer`.
    let field = |text: *mut c_char| (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) });
    Some(Entry {
        uid: entry.pw_uid,
        name: field(entry.pw_name)?.to_string_lossy().into_owned(),
        home: OsStr::from_bytes(field(entry.pw_dir)?.to_bytes()).into(),
    })
}
