//! Looks at a program before it starts, for reasons why the preload would not reach it.

use crate::output;
use elf::endian::AnyEndian;
use elf::{ElfStream, abi, file::Class};
use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

/// The file that would be executed for `program`.
pub fn locate(program: &OsStr) -> io::Result<PathBuf> {
    let check = |path: PathBuf| match path.metadata()? {
        file if file.is_file() && file.mode() & 0o111 != 0 => Ok(path),
        _ => Err(io::Error::from_raw_os_error(libc::EACCES)),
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

/// Warnings for the command line `words`, whose program is at `path`.
pub fn doubts(path: &Path, words: &[String]) -> Vec<String> {
    let loaded = interpreter(path).unwrap_or_else(|| path.to_owned());
    let about_file =
        unloadable(&loaded).map(|reason| format!("{} {reason}", output::path(&loaded)));
    hands_over(words)
        .map(String::from)
        .or(about_file)
        .into_iter()
        .collect()
}

/// Commands that have something else start the real program, without this environment.
fn hands_over(words: &[String]) -> Option<&'static str> {
    let has = |wanted: &[&str]| {
        words[1..]
            .iter()
            .any(|word| wanted.contains(&word.as_str()))
    };
    match words[0].rsplit('/').next()? {
        "docker" | "podman" | "nerdctl" | "docker-compose"
            if has(&["run", "exec", "start", "up"]) =>
        {
            Some(
                "a container does not inherit the preload, so the limit will not reach it; see `cuota docker-args`",
            )
        }
        "sudo" | "doas" | "su" | "pkexec" => Some(
            "a setuid program drops the preload, so the limit will not hold; put `cuota run` after it",
        ),
        "ssh" | "systemd-run" | "sbatch" | "kubectl" => Some(
            "the real program will start elsewhere, out of this limit's reach; put `cuota run` in front of that one",
        ),
        "env"
            if words.get(1).is_some_and(|first| {
                ["-", "-i", "--ignore-environment"].contains(&first.as_str())
            }) =>
        {
            Some(
                "an empty environment has no preload, so the limit will not hold; put `cuota run` after it",
            )
        }
        _ => None,
    }
}

/// The program on a script's first line.
fn interpreter(script: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    File::open(script)
        .ok()?
        .take(256)
        .read_to_end(&mut start)
        .ok()?;
    let mut words = start.strip_prefix(b"#!")?.split(u8::is_ascii_whitespace);
    Some(OsStr::from_bytes(words.find(|word| !word.is_empty())?).into())
}

fn unloadable(path: &Path) -> Option<&'static str> {
    if path.metadata().ok()?.mode() & (libc::S_ISUID | libc::S_ISGID) != 0 || has_capabilities(path)
    {
        return Some(
            "is setuid, setgid or has capabilities, so the preload and the limit do not apply when it gains rights",
        );
    }
    let file = File::open(path).ok()?;
    let elf = ElfStream::<AnyEndian, _>::open_stream(&file).ok()?;
    let Some(loader) = elf
        .segments()
        .iter()
        .find(|segment| segment.p_type == abi::PT_INTERP)
    else {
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

fn has_capabilities(path: &Path) -> bool {
    CString::new(path.as_os_str().as_bytes()).is_ok_and(|path| {
        // SAFETY: both names are C strings, and a size of 0 asks only for the length.
        unsafe {
            libc::getxattr(
                path.as_ptr(),
                c"security.capability".as_ptr(),
                std::ptr::null_mut(),
                0,
            ) > 0
        }
    })
}
