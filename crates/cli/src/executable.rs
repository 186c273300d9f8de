//! Finds a program's file, and tells whether the loader will preload a library into it.

use elf::endian::AnyEndian;
use elf::{ElfStream, abi, file::Class};
use rustix::fs::{Mode, getxattr};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

/// The file that would be executed for `program`.
pub fn locate(program: &OsStr) -> io::Result<PathBuf> {
    let check = |path: PathBuf| match path.metadata()? {
        file if file.is_file() && file.mode() & 0o111 != 0 => Ok(path),
        _ => Err(rustix::io::Errno::ACCESS.into()),
    };
    if program.as_bytes().contains(&b'/') {
        return check(program.into());
    }
    let folders = std::env::var_os("PATH").unwrap_or("/bin:/usr/bin".into());
    let mut candidates = std::env::split_paths(&folders).map(|folder| check(folder.join(program)));
    candidates
        .find(Result::is_ok)
        .unwrap_or(Err(io::ErrorKind::NotFound.into()))
}

/// The program on a script's first line.
pub fn interpreter(script: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    let mut file = File::open(script).ok()?.take(256);
    file.read_to_end(&mut start).ok()?;
    let mut words = start.strip_prefix(b"#!")?.split(u8::is_ascii_whitespace);
    Some(OsStr::from_bytes(words.find(|word| !word.is_empty())?).into())
}

/// Why the preload does not reach the program, as the rest of a sentence that starts with its name.
pub fn why_not_preloaded(path: &Path) -> Option<&'static str> {
    let mode = Mode::from_raw_mode(path.metadata().ok()?.mode());
    let capabilities = getxattr(path, "security.capability", &mut [0_u8; 0]);
    if mode.intersects(Mode::SUID | Mode::SGID) || capabilities.is_ok_and(|size| size > 0) {
        return Some(
            "is setuid, setgid or has capabilities, so the preload and the limit do not apply when it gains rights",
        );
    }
    let file = File::open(path).ok()?;
    let elf = ElfStream::<AnyEndian, _>::open_stream(&file).ok()?;
    let mut segments = elf.segments().iter();
    let Some(loader) = segments.find(|segment| segment.p_type == abi::PT_INTERP) else {
        return Some(
            "is statically linked, so the preload and the limit reach only dynamic programs that it starts",
        );
    };
    let mut name = vec![0; loader.p_filesz.min(256) as usize];
    file.read_exact_at(&mut name, loader.p_offset).ok()?;
    let is_foreign =
        elf.ehdr.class == Class::ELF32 || String::from_utf8_lossy(&name).contains("ld-musl");
    is_foreign.then_some("is not a 64-bit glibc program, so it cannot load the preload")
}
