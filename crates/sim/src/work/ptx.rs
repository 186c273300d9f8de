//! As much of PTX as tells what a module costs: its globals, and its kernels' parameters and stacks.

use super::image::Kernel;
use crate::prelude::*;
use std::ffi::CString;

struct Variable<'a> {
    name: &'a str,
    size: u64,
    alignment: u64,
}

/// Reads a declaration in a state space, such as `.visible .global .align 4 .b8 table[16][4]`.
fn variable<'a>(statement: &'a str, space: &str) -> Option<Variable<'a>> {
    let declaration = statement.split('=').next()?;
    let (head, dimensions) = declaration.split_once('[').unwrap_or((declaration, ""));
    let words: Vec<&str> = head.split_whitespace().collect();
    let declared = &words[words.iter().position(|word| *word == space)? + 1..];
    let bits = |word: &&str| {
        word.strip_prefix('.')?
            .strip_prefix(['b', 'u', 's', 'f'])?
            .parse::<u64>()
            .ok()
    };
    let element = declared.iter().find_map(bits)? / 8;
    let stated_alignment = declared
        .windows(2)
        .find(|pair| pair[0] == ".align")
        .and_then(|pair| pair[1].parse().ok());
    let counts = dimensions
        .split(['[', ']'])
        .filter_map(|count| count.trim().parse().ok());
    let (size, alignment) = (
        counts.fold(element, u64::saturating_mul),
        stated_alignment.unwrap_or(element),
    );
    (size > 0 && alignment > 0).then_some(Variable {
        name: declared.last()?,
        size,
        alignment,
    })
}

fn variables<'a>(text: &'a str, space: &'a str) -> impl Iterator<Item = Variable<'a>> {
    text.split([';', ',', '{', '}'])
        .filter_map(move |statement| variable(statement, space))
}

/// `text` follows the word `.entry`, up to the next kernel.
fn entry(text: &str) -> Option<Kernel> {
    let (signature, body) = text.split_once('{')?;
    let (name, list) = signature.split_once('(').unwrap_or((signature, ""));
    let mut end = 0_u64;
    let place = |parameter: Variable| {
        let offset = end.next_multiple_of(parameter.alignment);
        end = offset + parameter.size;
        (offset, parameter.size)
    };
    let parameters = variables(list.split(')').next()?, ".param")
        .map(place)
        .collect();
    let stack = variables(body, ".local").map(|local| local.size).sum();
    Some(Kernel {
        name: CString::new(name.trim()).ok()?,
        parameters: Some(parameters),
        stack,
        ..Kernel::default()
    })
}

/// The name and size of each global.
type Globals = Vec<(String, u64)>;

pub fn parse(source: &str) -> Result<(Vec<Kernel>, Globals)> {
    let lines = source
        .lines()
        .map(|line| line.split("//").next().unwrap_or_default());
    let text = lines.collect::<Vec<_>>().join("\n");
    ensure(text.contains(".version"), Error::INVALID_IMAGE)?;
    let kernels: Option<_> = text.split(".entry").skip(1).map(entry).collect();
    let globals = variables(&text, ".global")
        .chain(variables(&text, ".const"))
        .map(|global| (global.name.to_owned(), global.size))
        .collect();
    Ok((kernels.ok_or(Error::INVALID_PTX)?, globals))
}
