//! The usual ways in which a hurried file is not TOML.

/// The likely cause, to go after the parser's own message.
pub(crate) fn for_line(line: &str) -> &'static str {
    if line.contains(['“', '”', '‘', '’']) {
        "; use straight quotes"
    } else if line.contains('\r') {
        "; save the file with Unix or Windows line ends"
    } else if line.contains('\u{a0}') {
        "; it has a no-break space, so type its spaces again"
    } else if line.starts_with("```") {
        "; delete this line, which was copied with the example"
    } else if line.contains(['"', '\'']) {
        ""
    } else if line.starts_with('[') {
        "; a name with a slash or a space needs quotes, as in [groups.\"lab/training\"]"
    } else {
        "; write a value in quotes, as in max = \"8GiB\""
    }
}
