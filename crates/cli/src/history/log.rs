//! A detached job's output: `output.0`, `output.1` and so on, of which the first and the latest two stay.
//!
//! The job writes to a pipe, and a process of its own, the keeper, empties that into the files. So a
//! full disk fails no write of the job's, and the output is still read if `cuota run` is killed.

use crate::error::Result;
use rustix::process::{Resource, getrlimit};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// The name of the hidden subcommand.
pub const KEEPER: &str = "keep-log";
const PART_SIZE: u64 = 8 << 20;

pub fn part(folder: &Path, number: u64) -> PathBuf {
    folder.join(format!("output.{number}"))
}

/// The numbers of the parts that exist, in order.
pub fn parts(folder: &Path) -> Vec<u64> {
    let number = |name: &str| name.strip_prefix("output.")?.parse().ok();
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut numbers: Vec<_> = entries
        .filter_map(|it| number(it.file_name().to_str()?))
        .collect();
    numbers.sort();
    numbers
}

pub fn size(folder: &Path) -> u64 {
    let size = |number| part(folder, number).metadata().map_or(0, |file| file.len());
    parts(folder).into_iter().map(size).sum()
}

pub fn remove(folder: &Path) {
    for number in parts(folder) {
        _ = fs::remove_file(part(folder, number));
    }
}

pub fn append_to(folder: &Path, number: u64) -> io::Result<File> {
    let mut options = File::options();
    options.append(true).create(true).mode(0o600);
    options.open(part(folder, number))
}

/// Whether a keeper is at work in the folder.
pub fn is_being_written(folder: &Path) -> bool {
    let is_locked =
        |folder: File| matches!(folder.try_lock_shared(), Err(fs::TryLockError::WouldBlock));
    File::open(folder).is_ok_and(is_locked)
}

/// Fails if a file may not reach `len`. Writing past that limit would end this process.
pub fn check_file_size(len: u64) -> io::Result<()> {
    match getrlimit(Resource::Fsize).current {
        Some(limit) if len > limit => Err(rustix::io::Errno::FBIG.into()),
        _ => Ok(()),
    }
}

/// The keeper. It starts with every signal blocked, and ends when the last writer closes the pipe.
#[derive(clap::Args)]
pub struct Args {
    folder: PathBuf,
}

impl Args {
    pub fn run(self) -> Result {
        keep(self.folder, io::stdin().lock());
        Ok(())
    }
}

/// Adds `input` to the log in `folder`, until it ends.
pub fn keep(folder: PathBuf, mut input: impl Read) {
    // `is_being_written` holds the lock only for a moment.
    let _locked = File::open(&folder).inspect(|folder| _ = folder.lock());
    let mut writer = Writer {
        number: parts(&folder).pop().unwrap_or(0),
        folder,
        file: None,
        lost: 0,
    };
    let mut buffer = vec![0; 1 << 16];
    loop {
        match input.read(&mut buffer) {
            Ok(len @ 1..) => writer.keep(&buffer[..len]),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            _ => return writer.keep(&[]),
        }
    }
}

struct Writer {
    folder: PathBuf,
    number: u64,
    file: Option<File>,
    /// The bytes that could not be written since the last that could.
    lost: u64,
}

impl Writer {
    fn keep(&mut self, bytes: &[u8]) {
        if self.lost > 0 {
            let note = format!(
                "\ncuota: up to {} bytes of output could not be written here\n",
                self.lost
            );
            if self.write(note.as_bytes()).is_ok() {
                self.lost = 0;
            }
        }
        if self.lost > 0 || self.write(bytes).is_err() {
            self.lost += bytes.len() as u64;
        }
    }

    fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let file = match &mut self.file {
                Some(file) => file,
                none => none.insert(append_to(&self.folder, self.number)?),
            };
            let room = PART_SIZE.saturating_sub(file.metadata()?.len()) as usize;
            if room == 0 {
                (self.number, self.file) = (self.number + 1, None);
                if self.number > 2 {
                    _ = fs::remove_file(part(&self.folder, self.number - 2));
                }
                continue;
            }
            let (now, later) = bytes.split_at(room.min(bytes.len()));
            file.write_all(now)?;
            bytes = later;
        }
        Ok(())
    }
}
