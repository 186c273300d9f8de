//! The names that a `[commands.NAME]` table can match.

fn own_arguments() -> Vec<String> {
    let raw = std::fs::read("/proc/self/cmdline").unwrap_or_default();
    let text = String::from_utf8_lossy(&raw);
    text.split_terminator('\0').map(String::from).collect()
}

/// Returns this process's command line, cut short enough to store.
pub fn own_line() -> String {
    crate::text::shortened(&own_arguments().join(" "), 500)
}

pub(crate) fn own_names() -> Vec<String> {
    let executable = std::env::current_exe().unwrap_or_default();
    let executable = file_name(&executable.to_string_lossy());
    [vec![executable], names(&own_arguments())].concat()
}

/// Returns the name of the program and, for Python, of the script or module that it runs.
pub(crate) fn names(arguments: &[String]) -> Vec<String> {
    let Some((program, rest)) = arguments.split_first() else {
        return Vec::new();
    };
    let program = file_name(program);
    let script = python_script(rest).filter(|_| program.starts_with("python"));
    [program].into_iter().chain(script).collect()
}

fn python_script(arguments: &[String]) -> Option<String> {
    let mut arguments = arguments.iter();
    loop {
        match arguments.next()?.as_str() {
            "-c" | "-" => return None,
            "-W" | "-X" => _ = arguments.next(),
            option if option.starts_with('-') => {}
            script_or_module => return Some(file_name(script_or_module)),
        }
    }
}

fn file_name(path: &str) -> String {
    path.rsplit('/').next().unwrap_or_default().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names_of(line: &str) -> Vec<String> {
        names(&line.split(' ').map(String::from).collect::<Vec<_>>())
    }

    #[test]
    fn python_goes_by_its_script_or_module_too() {
        assert_eq!(names_of("/bin/ollama serve"), ["ollama"]);
        assert_eq!(
            names_of("python3 -u /opt/bin/vllm serve"),
            ["python3", "vllm"]
        );
        assert_eq!(
            names_of("python -X dev -m ipykernel_launcher"),
            ["python", "ipykernel_launcher"]
        );
        assert_eq!(names_of("python -c pass"), ["python"]);
    }
}
