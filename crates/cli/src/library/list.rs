//! A list of preloads: the value of `LD_PRELOAD`, or the text of `/etc/ld.so.preload`.

use super::FILE_NAME;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub const MACHINE_LIST: &str = "/etc/ld.so.preload";

pub fn is_separator(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b':')
}

/// Splits the list into pieces that add up to it. Each comes with its entry, which is empty for a comment.
fn pieces(list: &[u8]) -> impl Iterator<Item = (&[u8], &Path)> {
    let lines = list.split_inclusive(|byte| *byte == b'\n');
    lines.flat_map(|line| {
        let hash = line.iter().position(|byte| *byte == b'#');
        let (entries, comment) = line.split_at(hash.unwrap_or(line.len()));
        let entries = entries.split_inclusive(is_separator).map(|piece| {
            let entry = piece.split(is_separator).next().unwrap_or_default();
            (piece, Path::new(OsStr::from_bytes(entry)))
        });
        entries.chain([(comment, Path::new(""))])
    })
}

/// Whether the list names a copy of the library that exists.
pub fn loads_library(list: &[u8]) -> bool {
    pieces(list)
        .any(|(_, entry)| entry.ends_with(FILE_NAME) && entry.is_absolute() && entry.is_file())
}

/// Returns the list with `library`, if it is given, as the only copy of cuota. The rest stays as it was.
pub fn with_library(list: &[u8], library: Option<&Path>) -> Vec<u8> {
    let (mut edited, mut missing) = (Vec::new(), library);
    for (piece, entry) in pieces(list) {
        if !entry.ends_with(FILE_NAME) || missing.take_if(|wanted| *wanted == entry).is_some() {
            edited.extend(piece);
        } else if piece.ends_with(b"\n") {
            end_line(&mut edited);
        }
    }
    if let Some(library) = missing {
        end_line(&mut edited);
        edited.extend(library.as_os_str().as_bytes());
        edited.push(b'\n');
    }
    edited
}

fn end_line(text: &mut Vec<u8>) {
    if text.last().is_some_and(|last| *last != b'\n') {
        text.push(b'\n');
    }
}

#[test]
fn other_entries_and_comments_survive_adding_and_removing_the_library() {
    let edit = |list: &str, library: Option<&str>| {
        String::from_utf8(with_library(list.as_bytes(), library.map(Path::new))).unwrap()
    };
    for (before, with, without) in [
        ("", "/l/libcuota.so\n", ""),
        ("a.so", "a.so\n/l/libcuota.so\n", "a.so\n"),
        ("/l/libcuota.so:a.so\n", "/l/libcuota.so:a.so\n", "a.so\n"),
        (
            "a.so /old/libcuota.so\nb.so\n",
            "a.so \nb.so\n/l/libcuota.so\n",
            "a.so \nb.so\n",
        ),
        (
            "# /l/libcuota.so\n",
            "# /l/libcuota.so\n/l/libcuota.so\n",
            "# /l/libcuota.so\n",
        ),
    ] {
        assert_eq!(edit(before, Some("/l/libcuota.so")), with);
        assert_eq!(edit(with, Some("/l/libcuota.so")), with);
        assert_eq!(edit(with, None), without);
    }
}
