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
        "CUipcMemHandle" => 64,
        "CUdeviceptr" if words[0].ends_with("_v1") => 4,
        "unsigned" | "int" | "CUdevice" | "VdpDevice" | "CUlimit" | "CUlogicalEndpointId" => 4,
        "float" | "double" => panic!("{argument} is not passed in an integer register"),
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
            *size == expected || (*size == 0 && expected <= 8),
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
    let passed: BTreeSet<&str> = PASSED.split_whitespace().collect();
    let unclassified: Vec<_> = names.iter().filter(|name| !is_known(name)).collect();
    assert_eq!(unclassified, [""; 0]);
    assert_eq!(hooked.intersection(&passed).count(), 0);
    assert_eq!(hooked.len() + passed.len(), names.len());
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
    assert_eq!(
        PASSED
            .split_whitespace()
            .find(|name| submits.is_match(name)),
        None
    );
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
    let text = ["cuda.h", "cudaGL.h", "cudaVDPAU.h"].map(header).concat();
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
        assert!(identifiers.contains(plain), "{entry:?}");
    }
}

#[test]
fn what_is_only_called_has_the_signature_of_its_abi() {
    let all = declared();
    for entry in Entry::ALL
        .iter()
        .filter(|entry| entry.library() == Library::Cuda && !entry.row().is_hooked)
    {
        let mut abis: Vec<&Declared> = all
            .iter()
            .filter(|abi| abi.name == entry.name() && !abi.per_thread)
            .collect();
        abis.sort_by_key(|abi| abi.since);
        let number = entry
            .symbol()
            .rsplit_once("_v")
            .map_or(1, |(_, number)| number.parse().unwrap());
        assert_matches(*entry, &abis[number - 1].arguments);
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
