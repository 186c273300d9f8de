//! The table against NVIDIA's headers, which `scripts/test` installs and names in `CUDA_INCLUDE_DIR`.

use super::*;
use regex_lite::Regex;
use std::collections::BTreeSet;
use std::path::PathBuf;

/// One ABI of one entry point.
#[derive(Debug)]
struct Declared {
    name: String,
    since: i32,
    per_thread: bool,
    arguments: Vec<String>,
}

fn header_folder() -> PathBuf {
    std::env::var_os("CUDA_INCLUDE_DIR")
        .expect("CUDA_INCLUDE_DIR is unset: run scripts/test rust")
        .into()
}

fn header(name: &str) -> String {
    std::fs::read_to_string(header_folder().join(name)).unwrap()
}

fn arguments(list: &str) -> Vec<String> {
    let each = list.split(',').map(|argument| argument.trim().to_owned());
    each.filter(|argument| argument != "void").collect()
}

fn declared() -> Vec<Declared> {
    let families = ["", "GL", "EGL", "VDPAU", "Profiler"];
    let text = families
        .map(|family| header(&format!("cuda{family}Typedefs.h")))
        .concat();
    let typedef =
        Regex::new(r"\*\s*PFN_(\w+)_v(\d+)(_pt[sd][sz])?\s*\)\s*\(([^;]*)\)\s*;").unwrap();
    let all: Vec<Declared> = typedef
        .captures_iter(&text)
        .map(|found| Declared {
            name: found[1].to_owned(),
            since: found[2].parse().unwrap(),
            per_thread: found.get(3).is_some(),
            arguments: arguments(&found[4]),
        })
        .collect();
    assert!(all.len() > 600, "the headers have changed shape");
    all
}

/// The size of an argument, by its C type.
fn size_of_argument(argument: &str) -> usize {
    let words: Vec<&str> = argument.split_whitespace().collect();
    match words[0].trim_end_matches("_v1") {
        _ if argument.contains('*') || argument.contains("long long") => 8,
        "CUipcMemHandle" | "CUipcEventHandle" | "CUeglFrame" => 64,
        "CUdeviceptr" if words[0].ends_with("_v1") => 4,
        "unsigned" | "int" | "CUdevice" | "VdpDevice" | "CUlimit" | "CUlogicalEndpointId" => 4,
        "float" => 4,
        "double" => panic!("{argument} is not passed in an integer register"),
        other
            if ["_attribute", "Type", "Mode", "_flags"]
                .iter()
                .any(|suffix| other.ends_with(suffix)) =>
        {
            4
        }
        _ => 8,
    }
}

fn assert_matches(entry: Entry, declared: &[String]) {
    let ours = entry.row().arguments;
    assert_eq!(ours.len(), declared.len(), "{entry:?}: {declared:?}");
    for (size, argument) in ours.iter().zip(declared) {
        let expected = size_of_argument(argument);
        assert!(
            *size == expected
                || (*size == 0 && expected <= 8 && !argument.starts_with("float ")
                    || *size == 0 && argument.contains('*')),
            "{entry:?}: {argument}"
        );
    }
}

#[test]
fn every_entry_point_in_the_headers_is_classified_exactly_once() {
    let names: BTreeSet<String> = declared()
        .into_iter()
        .map(|declared| declared.name)
        .collect();
    let hooked = Entry::hooks().filter(|entry| entry.library() == Library::Cuda);
    let hooked: BTreeSet<&str> = hooked.map(Entry::name).collect();
    let unclassified: Vec<_> = names.iter().filter(|name| !is_known(name)).collect();
    assert_eq!(unclassified, [""; 0]);
    assert_eq!(hooked.len(), names.len());
    for name in hooked {
        let kinds = Entry::named(name).map(|entry| entry.row().is_passed);
        assert_eq!(kinds.collect::<BTreeSet<_>>().len(), 1, "{name}");
    }
}

/// The runtime looks them all up as it starts, so one unknown name would stop relocation in every program.
#[test]
fn every_entry_point_that_nvidias_runtime_names_is_classified() {
    let runtime = std::fs::read(header_folder().join("../lib/libcudart.so.13")).unwrap();
    let entry_point = Regex::new(r"^cu[A-Z]\w+$").unwrap();
    let texts = runtime
        .split(|byte| *byte == 0)
        .filter_map(|text| str::from_utf8(text).ok());
    let mut names: Vec<&str> = texts.filter(|text| entry_point.is_match(text)).collect();
    assert!(names.len() > 400, "the runtime has changed shape");
    names.retain(|name| !is_known(base_name(name)));
    assert_eq!(names, [""; 0]);
}

#[test]
fn the_table_is_as_new_as_the_headers() {
    assert!(header("cuda.h").contains(&format!("#define CUDA_VERSION {NEWEST_KNOWN}")));
}

#[test]
fn nothing_that_copies_fills_or_launches_is_passed_untouched() {
    let submits = Regex::new(
        "^cu(Memcpy|Memset|Launch|GraphLaunch|Stream(Wait|Write)Value|StreamBegin)|BatchAsync$",
    )
    .unwrap();
    let mut passed = Entry::hooks().filter(|entry| entry.row().is_passed);
    assert_eq!(passed.find(|entry| submits.is_match(entry.name())), None);
}

#[test]
fn every_hazard_names_an_entry_point() {
    for (start, hazard) in HAZARDS {
        let entry = Entry::hooks().find(|entry| entry.symbol().starts_with(start));
        assert_eq!(entry.unwrap().row().hazard, Some(hazard), "{start}");
    }
}

#[test]
fn every_abi_of_a_hooked_name_resolves_to_a_hook_with_its_signature() {
    let mut reached = Vec::new();
    for declared in declared() {
        if Entry::hooks().any(|entry| entry.name() == declared.name) {
            let entry = Entry::resolved(&declared.name, declared.since, declared.per_thread);
            let entry = entry.unwrap_or_else(|| panic!("no hook for {declared:?}"));
            assert_eq!(
                (entry.row().since, entry.is_per_thread()),
                (declared.since, declared.per_thread),
                "{entry:?}"
            );
            assert_matches(entry, &declared.arguments);
            reached.push(entry);
        }
    }
    let mut hooks = Entry::hooks().filter(|entry| entry.library() == Library::Cuda);
    assert_eq!(hooks.find(|entry| !reached.contains(entry)), None);
}

#[test]
fn every_symbol_is_one_that_the_headers_declare() {
    let text = [
        "cuda.h",
        "cudaGL.h",
        "cudaEGL.h",
        "cudaVDPAU.h",
        "cudaProfilerTypedefs.h",
    ]
    .map(header)
    .concat();
    let identifiers: BTreeSet<&str> = text
        .split(|letter: char| !letter.is_alphanumeric() && letter != '_')
        .collect();
    for entry in Entry::ALL
        .iter()
        .filter(|entry| entry.library() == Library::Cuda)
    {
        let plain = entry
            .symbol()
            .trim_end_matches("_ptsz")
            .trim_end_matches("_ptds");
        // The profiler's own header is in another package.
        let is_declared = |name: &str| identifiers.contains(name);
        assert!(
            is_declared(plain)
                || plain.starts_with("cuProfiler") && is_declared(&format!("PFN_{plain}_v4000")),
            "{entry:?}"
        );
    }
}

#[test]
fn every_nvml_call_for_memory_or_running_processes_is_hooked_with_its_signature() {
    let declaration = Regex::new(r"DECLDIR (nvml\w+)\(([^;]*)\);").unwrap();
    let tells = Regex::new("^nvmlDeviceGet(MemoryInfo|.*RunningProcess)").unwrap();
    let mut checked = 0;
    for found in declaration.captures_iter(&header("nvml.h")) {
        let entry = Entry::ALL.iter().find(|entry| entry.symbol() == &found[1]);
        assert!(
            !tells.is_match(&found[1]) || entry.is_some_and(|entry| entry.row().is_hooked),
            "{}",
            &found[1]
        );
        checked += entry
            .inspect(|entry| assert_matches(**entry, &arguments(&found[2])))
            .iter()
            .count();
    }
    assert_eq!(
        checked,
        Entry::ALL
            .iter()
            .filter(|entry| entry.library() == Library::Nvml)
            .count()
    );
}
